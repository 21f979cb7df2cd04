//! Python's objects. An object is a *head*, which is its pickle, and *parts*, which are its large arrays.
//!
//! Every rank first learns each head's length and number of parts. Then the heads go together, each
//! behind the lengths of its parts. Then each part has a stage of its own, so that it is read where
//! it lies, and lands in memory that it can keep.

use std::sync::Arc;

use super::movement::{gather_blocks, gathering, scatter_blocks};
use super::{Checked, even, whole};
use crate::algorithm::Collective;
use crate::execute::{Call, Group, Method, Signature, Stage, Stages, Work, check_root};
use crate::{DType, Tensor, TensorMut};

const LENGTH: usize = size_of::<u64>();

/// Which ranks give objects and which get them, and the root.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the collectives")]
pub enum Route {
    Broadcast(usize),
    Gather(usize),
    AllGather,
    Scatter(usize),
    /// A scatter of arrays whose dtype and shape only the root knows.
    ScatterArrays(usize),
}

/// One collective on objects, each of which is a list of its head and then its parts.
#[derive(Debug)]
pub struct Objects<'a> {
    /// Where they go.
    pub route: Route,
    /// This rank's object if it has one to give, or for a scatter's root one for each rank.
    pub given: Vec<Vec<&'a [u8]>>,
    /// Gets a list for each object of the call. It is empty unless the object came here from another rank.
    pub got: &'a mut Vec<Vec<Vec<u8>>>,
}

pub(crate) fn move_objects<'a>(group: &Arc<Group>, objects: Objects<'a>) -> Call<'a> {
    let (method, root) = match objects.route {
        Route::Broadcast(root) => (Method::BroadcastObject, root),
        Route::Gather(root) => (Method::GatherObject, root),
        Route::AllGather => (Method::AllGatherObject, 0),
        Route::Scatter(root) => (Method::ScatterObject, root),
        Route::ScatterArrays(root) => (Method::ScatterWithoutOutput, root),
    };
    let work =
        ObjectStages::new(group, objects, root).map(|stages| Work::Several(Box::new(stages)));
    Call::Collective(Signature::new(method).rooted(root), Box::new(work))
}

struct ObjectStages<'a> {
    group: Arc<Group>,
    objects: Objects<'a>,
    root: usize,
    /// For each object, the length of its head with the parts' lengths, and the number of its parts.
    summaries: Vec<[u64; 2]>,
    own_summary: [u64; 2],
    heads_given: Vec<u8>,
    heads_got: Vec<u8>,
    /// The lengths of the parts that are yet to come here, last first.
    expected: Vec<u64>,
    next: Step,
}

#[derive(Clone, Copy)]
enum Step {
    Summaries,
    Heads,
    UnpackHeads,
    Part { object: usize, part: u64 },
}

impl<'a> ObjectStages<'a> {
    fn new(group: &Arc<Group>, objects: Objects<'a>, root: usize) -> Checked<Self> {
        check_root(root, group.size())?;
        let count = if let Route::Broadcast(_) = objects.route { 1 } else { group.size() };
        let due = match objects.route {
            Route::Gather(_) | Route::AllGather => 1,
            _ if group.rank == root => count,
            _ => 0,
        };
        if objects.given.len() != due || objects.given.iter().any(Vec::is_empty) {
            return Err(format!("it needs {due} objects, and has {}", objects.given.len()));
        }
        let (mut summaries, mut heads_given) = (vec![[0; 2]; count], Vec::new());
        for (summary, object) in summaries.iter_mut().zip(&objects.given) {
            let (start, parts) = (heads_given.len(), &object[1..]);
            heads_given.extend(parts.iter().flat_map(|part| (part.len() as u64).to_le_bytes()));
            heads_given.extend_from_slice(object[0]);
            *summary = [(heads_given.len() - start) as u64, parts.len() as u64];
        }
        *objects.got = vec![Vec::new(); count];
        Ok(Self {
            group: group.clone(),
            objects,
            root,
            own_summary: summaries[0],
            summaries,
            heads_given,
            heads_got: Vec::new(),
            expected: Vec::new(),
            next: Step::Summaries,
        })
    }

    /// The rank that gives `object`.
    fn giver(&self, object: usize) -> usize {
        if let Route::Gather(_) | Route::AllGather = self.objects.route {
            object
        } else {
            self.root
        }
    }

    /// Whether this rank is one that `object` is for, even if it gives it too.
    fn is_for_me(&self, object: usize) -> bool {
        match self.objects.route {
            Route::Broadcast(_) | Route::AllGather => true,
            Route::Gather(root) => self.group.rank == root,
            Route::Scatter(_) | Route::ScatterArrays(_) => self.group.rank == object,
        }
    }

    fn summaries(&mut self) -> Checked<Stage<'_>> {
        let all = self.summaries.as_flattened_mut().into();
        match self.objects.route {
            Route::Gather(_) | Route::AllGather => {
                even(&self.group, Collective::AllGather, (&self.own_summary).into(), all, 2)
            }
            _ => whole(&self.group, Collective::Broadcast, all)?.rooted(self.root),
        }
    }

    fn heads(&mut self) -> Checked<Stage<'_>> {
        let counts: Vec<_> = self.summaries.iter().map(|[len, _]| *len as usize).collect();
        let mine = (0..counts.len()).filter(|&object| self.is_for_me(object));
        self.heads_got =
            zeros(mine.map(|object| counts[object] as u64).fold(0, u64::saturating_add))?;
        let (group, root, given) = (&*self.group, self.root, &self.heads_given[..]);
        let got = &mut self.heads_got[..];
        match self.objects.route {
            Route::Broadcast(_) => broadcast(group, given, got, root),
            Route::AllGather => {
                gathering(group, Collective::AllGather, given.into(), got.into(), &counts)
            }
            Route::Gather(_) => gather_blocks(group, given.into(), got.into(), &counts, root),
            _ => scatter_blocks(group, given.into(), &counts, got.into(), root),
        }
    }

    fn unpack_heads(&mut self) -> Checked {
        let heads = std::mem::take(&mut self.heads_got);
        let mut rest = &heads[..];
        for (object, &[len, parts]) in self.summaries.iter().enumerate() {
            if !self.is_for_me(object) {
                continue;
            }
            let whole = rest.split_off(..len as usize).unwrap_or_default();
            if self.giver(object) != self.group.rank {
                let (lengths, head) = (whole
                    .split_at_checked(LENGTH.saturating_mul(parts as usize)))
                .ok_or("an object has more parts than lengths")?;
                self.expected
                    .extend(lengths.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)));
                self.objects.got[object].push(head.to_vec());
            }
        }
        self.expected.reverse();
        Ok(())
    }

    fn part(&mut self, object: usize, part: usize) -> Checked<Stage<'_>> {
        let (giver, route) = (self.giver(object), self.objects.route);
        let mut given: &[u8] = &[];
        let mut got: &mut [u8] = &mut [];
        if giver == self.group.rank {
            let index = if self.objects.given.len() == 1 { 0 } else { object };
            given = self.objects.given[index].get(1 + part).ok_or("a part does not exist")?;
        } else if self.is_for_me(object) {
            let parts = &mut self.objects.got[object];
            parts.push(zeros(self.expected.pop().unwrap_or_default())?);
            got = parts.last_mut().expect("it has just been pushed");
        }
        let group = &*self.group;
        let mut counts = vec![0; group.size()];
        counts[object] = given.len() + got.len();
        match route {
            Route::Broadcast(_) | Route::AllGather => broadcast(group, given, got, giver),
            Route::Gather(root) => gather_blocks(group, given.into(), got.into(), &counts, root),
            _ => scatter_blocks(group, given.into(), &counts, got.into(), giver),
        }
    }
}

impl Stages for ObjectStages<'_> {
    fn next(&mut self) -> Checked<Option<Stage<'_>>> {
        // A gather or scatter does not move the root's own object.
        let stays = match self.objects.route {
            Route::Broadcast(_) | Route::AllGather => None,
            _ => Some(self.root),
        };
        loop {
            match self.next {
                Step::Summaries => {
                    self.next = Step::Heads;
                    return self.summaries().map(Some);
                }
                Step::Heads => {
                    self.next = Step::UnpackHeads;
                    return self.heads().map(Some);
                }
                Step::UnpackHeads => {
                    self.unpack_heads()?;
                    self.next = Step::Part { object: 0, part: 0 };
                }
                Step::Part { object, part } => match self.summaries.get(object) {
                    None => return Ok(None),
                    Some(&[_, parts]) if part < parts && Some(object) != stays => {
                        self.next = Step::Part { object, part: part + 1 };
                        return self.part(object, part as usize).map(Some);
                    }
                    Some(_) => self.next = Step::Part { object: object + 1, part: 0 },
                },
            }
        }
    }
}

/// From the root's `given` to the other ranks' `got`.
fn broadcast<'a>(
    group: &Group,
    given: &'a [u8],
    got: &'a mut [u8],
    root: usize,
) -> Checked<Stage<'a>> {
    let data = if group.rank == root {
        let given = Tensor::from(given);
        // SAFETY: the bytes are borrowed for `'a`, and a broadcast only reads the root's.
        unsafe { TensorMut::from_raw_parts(given.as_ptr().cast_mut(), given.len(), DType::U8) }
    } else {
        got.into()
    };
    whole(group, Collective::Broadcast, data)?.rooted(root)
}

/// A length that a peer chose must not be able to abort this process. No page is touched here, since
/// the lock is held.
fn zeros(length: u64) -> Checked<Vec<u8>> {
    let len = usize::try_from(length).unwrap_or(usize::MAX);
    let trial = Vec::<u8>::new().try_reserve_exact(len);
    trial.map(|()| vec![0; len]).map_err(|_| format!("it had no memory for {length} bytes"))
}
