//! What can be timed. A new operation needs a line here, a `Layout`, and a call in `Case::repeat`.

use std::ffi::OsStr;
use std::fmt;

use clap::ValueEnum;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};

use self::Operation::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Operation {
    AllReduce,
    AllReduceInto,
    AllReduceMany,
    Reduce,
    ReduceInto,
    ReduceScatter,
    ReduceScatterUneven,
    Scan,
    ExclusiveScan,
    Broadcast,
    BroadcastBytes,
    AllGather,
    AllGatherInPlace,
    AllGatherUneven,
    AllGatherBytes,
    Gather,
    GatherUneven,
    Scatter,
    ScatterUneven,
    AllToAll,
    AllToAllUneven,
    Barrier,
    SendRecv,
    Put,
    Get,
    Signal,
    PutSignal,
}

impl Operation {
    /// Reads a name however its words are joined: `all_reduce`, `all-reduce` or `AllReduce`.
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        AnySpelling(EnumValueParser::new())
    }

    pub fn reduces(self) -> bool {
        matches!(self, AllReduce | AllReduceInto | AllReduceMany | Reduce | ReduceInto)
            || matches!(self, ReduceScatter | ReduceScatterUneven | Scan | ExclusiveScan)
    }

    pub fn has_root(self) -> bool {
        matches!(self, Reduce | ReduceInto | Broadcast | BroadcastBytes)
            || matches!(self, Gather | GatherUneven | Scatter | ScatterUneven)
    }

    pub fn has_dtype(self) -> bool {
        !matches!(self, BroadcastBytes | AllGatherBytes | Barrier | Signal)
    }

    pub fn is_one_sided(self) -> bool {
        matches!(self, Put | Get | Signal | PutSignal)
    }

    /// Whether it cuts its largest buffer into an equal block for each rank.
    pub fn splits_evenly(self) -> bool {
        matches!(self, ReduceScatter | AllGather | AllGatherInPlace | Gather | Scatter | AllToAll)
    }

    /// Bus bandwidth over algorithm bandwidth: the share of the bytes that the busiest link must carry.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks - 1) as f64 / ranks as f64;
        match self {
            AllReduce | AllReduceInto | AllReduceMany => 2.0 * others,
            ReduceScatter | ReduceScatterUneven | AllToAll | AllToAllUneven => others,
            AllGather | AllGatherInPlace | AllGatherUneven | AllGatherBytes => others,
            Gather | GatherUneven | Scatter | ScatterUneven => others,
            Reduce | ReduceInto | Scan | ExclusiveScan | Broadcast | BroadcastBytes => 1.0,
            Barrier | SendRecv | Put | Get | Signal | PutSignal => 1.0,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[derive(Clone)]
struct AnySpelling(EnumValueParser<Operation>);

impl TypedValueParser for AnySpelling {
    type Value = Operation;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Operation, clap::Error> {
        let letters = |text: &str| text.to_lowercase().replace(['_', '-', ' '], "");
        let wanted = letters(&text.to_string_lossy());
        let found =
            Operation::value_variants().iter().find(|it| letters(&it.to_string()) == wanted);
        found.copied().map_or_else(|| self.0.parse_ref(command, argument, text), Ok)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}
