//! Which messages a receive takes.

use super::request::Peers;

/// Which messages a receive or a probe takes.
///
/// Of the messages that pass, it gets the oldest. Those from one rank come in the order that they
/// were sent, whatever their tags.
///
/// ```
/// use allfold::Filter;
///
/// let anything = Filter::any();
/// let any_tag_from_rank_0 = Filter::any().source(0);
/// let results = Filter::any().sources(&[1, 2, 3]).tag(7).fail_on_loss();
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Filter {
    pub(super) sources: Option<Peers>,
    pub(super) tag: Option<u32>,
    pub(super) fails_on_loss: bool,
    pub(super) truncates: bool,
}

impl Filter {
    /// Messages from every rank, this one included, under every tag.
    #[inline]
    pub fn any() -> Self {
        Self { sources: None, tag: None, fails_on_loss: false, truncates: false }
    }

    /// Only messages from `rank`.
    #[inline]
    pub fn source(self, rank: usize) -> Self {
        Self { sources: Some(Peers::One([rank])), ..self }
    }

    /// Only messages from one of `ranks`.
    pub fn sources(self, ranks: &[usize]) -> Self {
        let mut ranks = ranks.to_vec();
        ranks.sort_unstable();
        ranks.dedup();
        Self { sources: Some(Peers::Any(ranks)), ..self }
    }

    /// Only messages under `tag`.
    #[inline]
    pub fn tag(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Makes the call fail with [`PeerLost`](crate::Error::PeerLost) once one of the sources has
    /// died, unless a message is waiting. A rank that closed its context has not died, though it
    /// looks so if it left before this rank had any connection to it.
    ///
    /// Without this, the call fails only when all its sources are lost. A rank never loses itself.
    #[inline]
    pub fn fail_on_loss(self) -> Self {
        Self { fails_on_loss: true, ..self }
    }

    /// Makes [`recv_matching`](crate::Context::recv_matching) use up a message that is too long, as
    /// MPI does. The buffer gets the message's front, and the call still fails with
    /// [`TooLong`](crate::Error::TooLong).
    ///
    /// Without this, the message stays for the next receive that it fits.
    #[inline]
    pub fn truncate(self) -> Self {
        Self { truncates: true, ..self }
    }
}
