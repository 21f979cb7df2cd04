//! Collectives whose results are checked. A wrong one ends the process.

use std::ops::Range;
use std::time::Duration;

use allfold::{Context, DType, ReduceOp, Result};

use crate::random::Random;

/// Elements `at` of a vector. Vectors add as their `weight`s do, and `salt` tells calls apart.
fn vector(weight: usize, at: Range<usize>, salt: usize) -> Vec<u32> {
    at.map(|at| ((at + salt) as u32).wrapping_mul(weight as u32)).collect()
}

fn own(context: &Context, len: usize, salt: usize) -> Vec<u32> {
    vector(context.rank() + 1, 0..len, salt)
}

fn sum(context: &Context, at: Range<usize>, salt: usize) -> Vec<u32> {
    vector((1..=context.size()).sum(), at, salt)
}

/// Elements `at` of every rank's vector.
fn each(context: &Context, at: Range<usize>, salt: usize) -> Vec<u32> {
    (1..=context.size()).flat_map(|weight| vector(weight, at.clone(), salt)).collect()
}

fn own_block(context: &Context, len: usize) -> Range<usize> {
    context.rank() * len..(context.rank() + 1) * len
}

pub fn all_reduce(context: &Context, len: usize, salt: usize) -> Result<()> {
    let mut data = own(context, len, salt);
    context.all_reduce(&mut data, ReduceOp::Sum)?;
    assert!(data == sum(context, 0..len, salt));
    Ok(())
}

pub fn broadcast(context: &Context, len: usize, salt: usize, root: usize) -> Result<()> {
    let mut data = own(context, len, salt);
    context.broadcast(&mut data, root)?;
    assert!(data == vector(root + 1, 0..len, salt));
    Ok(())
}

pub fn all_to_all(context: &Context, block: usize, salt: usize) -> Result<()> {
    let input = own(context, block * context.size(), salt);
    let mut output = vec![0u32; input.len()];
    context.all_to_all(&input, &mut output)?;
    assert!(output == each(context, own_block(context, block), salt));
    Ok(())
}

/// A reduce-scatter and an all-gather at once.
fn two_in_a_scope(context: &Context, block: usize, salt: usize) -> Result<()> {
    let input = own(context, block * context.size(), salt);
    let (mut reduced, mut gathered) = (vec![0u32; block], vec![0u32; input.len()]);
    let outcome = context.scope(|scope| {
        let _ = scope.reduce_scatter(&input, &mut reduced, ReduceOp::Sum);
        let _ = scope.all_gather(&input[..block], &mut gathered);
        scope.wait_all()
    });
    assert!(input == own(context, input.len(), salt), "not even a failure may change an input");
    outcome?;
    assert!(reduced == sum(context, own_block(context, block), salt));
    assert!(gathered == each(context, 0..block, salt));
    Ok(())
}

/// A few collectives that `seed` chooses, of up to 2 MiB.
pub fn step(context: &Context, seed: u64) -> Result<()> {
    let mut random = Random(seed);
    (0..3).try_for_each(|_| {
        let (len, salt, size) = (random.of_up_to(19), random.below(1 << 20), context.size());
        match random.below(6) {
            0 => context.barrier(),
            1 => broadcast(context, len, salt, random.below(size)),
            2 => all_to_all(context, len / size, salt),
            3 => two_in_a_scope(context, len / size, salt),
            _ => all_reduce(context, len, salt),
        }
    })
}

/// Takes steps until any rank `has_had_enough`, and says how many.
pub fn until(context: &Context, seed: u64, has_had_enough: impl Fn() -> bool) -> Result<u64> {
    let (mut steps, mut is_over) = (0, [false]);
    while !is_over[0] {
        step(context, (seed << 32) + steps)?;
        (steps, is_over) = (steps + 1, [has_had_enough()]);
        context.all_reduce(&mut is_over, ReduceOp::Max)?;
    }
    Ok(steps)
}

/// Passes vectors round the ranks, by a window and by messages, until any rank `has_had_enough`.
pub fn on_windows(context: &Context, len: usize, has_had_enough: impl Fn() -> bool) -> Result<()> {
    let (rank, size) = (context.rank(), context.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let (window, mut data) = (context.window(len, DType::U32, 1)?, vec![0u32; len]);
    let (mut salt, mut is_over) = (0, [false]);
    while !is_over[0] {
        (salt, is_over) = (salt + 1, [has_had_enough()]);
        let (sent, expected) = (own(context, len, salt), vector(previous + 1, 0..len, salt));
        window.put_signal(&sent, next, 0, 0, 1)?;
        window.wait_signal(0, salt as u64, &[previous], Duration::MAX)?;
        assert_eq!(window.read_signal(0)?, salt as u64, "a put was repeated");
        window.get(&mut data, rank, 0)?;
        assert!(data == expected);
        window.get(&mut data, next, 0)?;
        assert!(data == sent);
        context.scope(|scope| {
            let _ = (scope.send(&sent, next, 0), scope.recv(&mut data, previous, 0));
            scope.wait_all()
        })?;
        assert!(data == expected);
        context.all_reduce(&mut is_over, ReduceOp::Max)?;
    }
    Ok(())
}
