//! Byte strings whose lengths the receivers do not know. The lengths go first.

use std::sync::Arc;

use super::movement::gathering;
use super::{Checked, even, whole};
use crate::algorithm::Collective;
use crate::execute::{Call, Group, Method, Signature, Stage, Stages, Work, check_root};

/// `method` is the name that the call has in errors.
pub(crate) fn broadcast_bytes<'a>(
    group: &Arc<Group>,
    method: Method,
    bytes: &'a mut Vec<u8>,
    root: usize,
) -> Call<'a> {
    let stages =
        Broadcast { group: group.clone(), length: [bytes.len() as u64], bytes, root, started: 0 };
    let work = check_root(root, group.size()).map(|()| Work::Several(Box::new(stages)));
    Call::Collective(Signature::new(method).rooted(root), Box::new(work))
}

pub(crate) fn all_gather_bytes<'a>(
    group: &Arc<Group>,
    method: Method,
    input: &'a [u8],
    output: &'a mut Vec<Vec<u8>>,
) -> Call<'a> {
    let (length, lengths) = ([input.len() as u64], vec![0; group.size()]);
    let stages = AllGather {
        group: group.clone(),
        input,
        output,
        length,
        lengths,
        joined: Vec::new(),
        started: 0,
    };
    Call::Collective(Signature::new(method), Box::new(Ok(Work::Several(Box::new(stages)))))
}

struct Broadcast<'a> {
    group: Arc<Group>,
    bytes: &'a mut Vec<u8>,
    length: [u64; 1],
    root: usize,
    started: usize,
}

impl Stages for Broadcast<'_> {
    fn next(&mut self) -> Checked<Option<Stage<'_>>> {
        self.started += 1;
        let data: crate::TensorMut<'_> = match self.started {
            1 => (&mut self.length).into(),
            2 => resize(self.bytes, self.length[0].into())?.into(),
            _ => return Ok(None),
        };
        whole(&self.group, Collective::Broadcast, data)?.rooted(self.root).map(Some)
    }
}

struct AllGather<'a> {
    group: Arc<Group>,
    input: &'a [u8],
    output: &'a mut Vec<Vec<u8>>,
    length: [u64; 1],
    lengths: Vec<u64>,
    joined: Vec<u8>,
    started: usize,
}

impl Stages for AllGather<'_> {
    fn next(&mut self) -> Checked<Option<Stage<'_>>> {
        self.started += 1;
        let counts: Vec<_> = self.lengths.iter().map(|&length| length as usize).collect();
        match self.started {
            1 => even(
                &self.group,
                Collective::AllGather,
                (&self.length).into(),
                (&mut self.lengths).into(),
                1,
            )
            .map(Some),
            2 => {
                let joined = resize(
                    &mut self.joined,
                    self.lengths.iter().map(|&length| u128::from(length)).sum(),
                )?;
                gathering(
                    &self.group,
                    Collective::AllGather,
                    self.input.into(),
                    joined.into(),
                    &counts,
                )
                .map(Some)
            }
            _ => {
                let mut rest = &self.joined[..];
                *self.output = counts
                    .iter()
                    .map(|&count| rest.split_off(..count).unwrap_or_default().to_vec())
                    .collect();
                Ok(None)
            }
        }
    }
}

/// A length that a peer chose must not be able to abort this process.
fn resize(bytes: &mut Vec<u8>, length: u128) -> Checked<&mut Vec<u8>> {
    let len = usize::try_from(length).unwrap_or(usize::MAX);
    bytes
        .try_reserve_exact(len.saturating_sub(bytes.len()))
        .map_err(|_| format!("it had no memory for {length} bytes"))?;
    bytes.resize(len, 0);
    Ok(bytes)
}
