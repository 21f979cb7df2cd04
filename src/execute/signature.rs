//! What a collective call says it is: as the label on its frames, and in words.

use std::fmt;

use allfold_transport::engine::Label;

use crate::{DType, Precision, Reduction};

/// With a user's function, a label has the length of its records above this bit of the count.
const RECORD_SHIFT: u32 = 44;
pub(super) const MAX_RECORD_LEN: usize = (1 << (u64::BITS - RECORD_SHIFT)) - 1;

/// A row is a variant, its code on the wire, its name, and what else the label holds. `needs_all`
/// marks the calls that no rank can finish before all have entered.
macro_rules! methods {
    ($($variant:ident = $code:literal, $name:literal, $detail:ident, needs_all: $needs_all:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Method {
            $($variant = $code,)*
        }

        impl Method {
            fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|method| method.name() == name)
            }

            #[inline]
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            fn detail(self) -> Detail {
                match self { $(Self::$variant => Detail::$detail,)* }
            }

            pub fn needs_all(self) -> bool {
                match self { $(Self::$variant => $needs_all,)* }
            }
        }
    };
}

methods! {
    Barrier             = 1,  "barrier",               Nothing,      needs_all: true;
    Broadcast           = 2,  "broadcast",             CountAndRoot, needs_all: false;
    BroadcastBytes      = 3,  "broadcast_bytes",       Root,         needs_all: false;
    AllReduce           = 4,  "all_reduce",            Count,        needs_all: true;
    AllReduceMany       = 5,  "all_reduce_many",       Counts,       needs_all: true;
    Reduce              = 6,  "reduce",                CountAndRoot, needs_all: false;
    AllGather           = 7,  "all_gather",            Count,        needs_all: true;
    AllGatherUneven     = 8,  "all_gather_uneven",     Counts,       needs_all: true;
    AllGatherBytes      = 9,  "all_gather_bytes",      Nothing,      needs_all: true;
    Gather              = 10, "gather",                CountAndRoot, needs_all: false;
    GatherUneven        = 11, "gather_uneven",         Root,         needs_all: false;
    Scatter             = 12, "scatter",               CountAndRoot, needs_all: false;
    ScatterUneven       = 13, "scatter_uneven",        Root,         needs_all: false;
    ReduceScatter       = 14, "reduce_scatter",        Count,        needs_all: true;
    ReduceScatterUneven = 15, "reduce_scatter_uneven", Counts,       needs_all: true;
    AllToAll            = 16, "all_to_all",            Count,        needs_all: true;
    AllToAllUneven      = 17, "all_to_all_uneven",     Nothing,      needs_all: true;
    Scan                = 18, "scan",                  Count,        needs_all: false;
    ExclusiveScan       = 19, "exclusive_scan",        Count,        needs_all: false;
    Split               = 20, "split",                 Nothing,      needs_all: true;
    Grow                = 21, "grow",                  Nothing,      needs_all: false;
    Window              = 22, "window",                Nothing,      needs_all: true;
    Fence               = 23, "fence",                 Nothing,      needs_all: true;
    BroadcastObject     = 24, "broadcast_object",      Root,         needs_all: false;
    GatherObject        = 25, "gather_object",         Root,         needs_all: true;
    AllGatherObject     = 26, "all_gather_object",     Nothing,      needs_all: true;
    ScatterObject       = 27, "scatter_object",        Root,         needs_all: false;
    ScatterWithoutOutput = 28, "scatter",              Root,         needs_all: false;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    Nothing,
    Count,
    Root,
    CountAndRoot,
    /// The total, and a digest of its parts in place of a root.
    Counts,
}

/// Everything about a call that all ranks must agree on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Signature {
    pub method: Method,
    pub dtype: Option<DType>,
    /// A [`Reduction::code`], or 0.
    pub reduction: u8,
    pub precision: Precision,
    pub root: u32,
    pub count: u64,
    /// 0 unless the reduction is a user's function.
    pub record_len: u32,
    pub refused: bool,
}

impl Signature {
    #[inline]
    pub fn new(method: Method) -> Self {
        Self {
            method,
            dtype: None,
            reduction: 0,
            precision: Precision::Fast,
            root: 0,
            count: 0,
            record_len: 0,
            refused: false,
        }
    }

    #[inline]
    pub fn of(self, count: usize, dtype: DType) -> Self {
        Self { dtype: Some(dtype), count: count as u64, ..self }
    }

    /// For a call whose counts every rank knows.
    pub fn of_parts(self, counts: impl IntoIterator<Item = usize>, dtype: DType) -> Self {
        // FNV-1a, by words.
        let step = |(total, digest): (usize, u64), count| {
            (
                total.saturating_add(count),
                (digest ^ count as u64).wrapping_mul(0x100_0000_01b3).rotate_left(23),
            )
        };
        let (total, digest) = counts.into_iter().fold((0, 0xcbf2_9ce4_8422_2325), step);
        Self { root: (digest ^ digest >> 32) as u32, ..self.of(total, dtype) }
    }

    #[inline]
    pub fn by(self, reduction: &Reduction) -> Self {
        let record_len = reduction.function().map_or(0, |_| reduction.record_len() as u32);
        Self { reduction: reduction.code(), precision: reduction.precision, record_len, ..self }
    }

    #[inline]
    pub fn rooted(self, root: usize) -> Self {
        Self { root: root.try_into().unwrap_or(u32::MAX), ..self }
    }

    /// For a call that is refused before its arguments are understood.
    pub fn without_arguments(self) -> Self {
        Self { count: u64::MAX, ..Self::new(self.method) }
    }

    /// Whether the call reduces with a user's function.
    #[inline]
    pub fn has_function(&self) -> bool {
        Reduction::is_function(self.reduction)
    }

    #[inline(always)]
    pub fn label(&self) -> Label {
        let kind = [
            self.method as u8,
            self.dtype.map_or(0, DType::code),
            self.reduction,
            u8::from(self.refused) | self.precision.code() << 1,
        ];
        let counts = self.count | u64::from(self.record_len) << RECORD_SHIFT;
        Label(u64::from(u32::from_le_bytes(kind)) | u64::from(self.root) << 32, counts)
    }

    /// Ranks may refuse a call for different reasons and go on, so all refusals compare as equal.
    pub fn comparable(label: Label) -> Label {
        if Self::from_label(label).is_some_and(|it| it.refused) { Label::default() } else { label }
    }

    pub fn from_label(Label(first, counts): Label) -> Option<Self> {
        let [method, dtype, reduction, flags] = (first as u32).to_le_bytes();
        let (method, dtype) = (Method::from_code(method)?, DType::from_code(dtype));
        let record_len = if Reduction::is_function(reduction) { counts >> RECORD_SHIFT } else { 0 };
        Some(Self {
            method,
            dtype,
            reduction,
            precision: Precision::from_code(flags >> 1)?,
            root: (first >> 32) as u32,
            count: counts ^ record_len << RECORD_SHIFT,
            record_len: record_len as u32,
            refused: flags & 1 != 0,
        })
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.refused && self.dtype.is_none() && self.count == u64::MAX {
            return write!(f, "{} with arguments that it refused", self.method.name());
        }
        let detail = self.method.detail();
        let counted = matches!(detail, Detail::Count | Detail::CountAndRoot | Detail::Counts);
        let arguments = [
            self.dtype.map(|dtype| {
                if counted { format!("{} x {dtype}", self.count) } else { dtype.to_string() }
            }),
            (detail == Detail::Counts).then(|| format!("counts with digest {:08x}", self.root)),
            (self.reduction != 0).then(|| Reduction::name_of(self.reduction).to_owned()),
            (self.record_len > 1).then(|| format!("records of {}", self.record_len)),
            (self.precision != Precision::Fast).then(|| self.precision.to_string()),
            matches!(detail, Detail::Root | Detail::CountAndRoot)
                .then(|| format!("root {}", self.root)),
        ];
        let arguments: Vec<_> = arguments.into_iter().flatten().collect();
        write!(f, "{}({})", self.method.name(), arguments.join(", "))?;
        if self.refused { f.write_str(" which it refused") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ReduceOp;

    #[test]
    fn a_label_has_golden_bits_and_reads_back_in_words() {
        let signature =
            Signature::new(Method::Reduce).of(1024, DType::F16).by(&ReduceOp::Sum.into()).rooted(5);
        assert_eq!(signature.label(), Label(0x5_0001_0306, 1024));
        let words = Signature::from_label(signature.label()).unwrap().to_string();
        assert_eq!(words, "reduce(1024 x f16, sum, root 5)");

        let narrowed = signature.by(&Reduction::from(ReduceOp::Sum).with(Precision::Bf16Wire));
        assert_eq!(narrowed.label(), Label(0x5_0401_0306, 1024));
        let words = Signature::from_label(narrowed.label()).unwrap().to_string();
        assert_eq!(words, "reduce(1024 x f16, sum, bf16-wire, root 5)");
    }

    #[test]
    fn the_order_of_counts_is_part_of_the_label() {
        let label = |counts: [usize; 3]| {
            Signature::new(Method::AllGatherUneven).of_parts(counts, DType::U8).label()
        };
        assert_ne!(label([1, 2, 3]), label([2, 1, 3]));
    }
}
