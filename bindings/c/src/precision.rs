//! How reductions of floats round.

use std::mem::MaybeUninit;

use crate::arguments::Checked;

/// How the all-reduces, reduces and reduce-scatters of floats round. Later versions may add more.
#[repr(i32)]
pub enum Precision {
    /// Every step rounds to the dtype, in whichever order is quickest for the call's size.
    Fast = 1,
    /// Each element is folded in rank order in a wider type, and rounded once. The bits depend on
    /// nothing but the ranks' values. It needs a connection to every peer.
    Reproducible = 2,
    /// Sums and averages of F32 cross TCP links as BF16, which halves their bytes.
    Bf16Wire = 3,
    /// Sums and averages of F32 and BF16 cross TCP links as blocks of 8-bit integers, each with its
    /// own scale. It needs a connection to every other host.
    Int8Wire = 4,
}

const CODES: [(i32, allfold::Precision); allfold::Precision::ALL.len()] = [
    (Precision::Fast as i32, allfold::Precision::Fast),
    (Precision::Reproducible as i32, allfold::Precision::Reproducible),
    (Precision::Bf16Wire as i32, allfold::Precision::Bf16Wire),
    (Precision::Int8Wire as i32, allfold::Precision::Int8Wire),
];

pub(crate) unsafe fn read_precision(
    precision: MaybeUninit<Precision>,
) -> Checked<allfold::Precision> {
    // SAFETY: C has passed an `int32_t`.
    let code = unsafe { precision.as_ptr().cast::<i32>().read() };
    let known = CODES.iter().find(|(known, _)| *known == code).map(|&(_, precision)| precision);
    known.ok_or_else(|| format!("`precision` is {code}, which is no allfold_precision"))
}
