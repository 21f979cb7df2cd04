//! The command line, in the manner of nccl-tests.

use std::iter::successors;
use std::str::FromStr;

use allfold::__text::parse_size;
use allfold::DType;
use clap::value_parser;

use super::operation::Operation;
use super::operator::Operator;
use super::pattern::Pattern;
use super::timing::Method;
use crate::Result;
use crate::launch::Ranks;

const DEFAULT_SMALLEST: usize = 8;
const DEFAULT_LARGEST: usize = 128 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to time
    #[arg(value_name = "OP", value_parser = Operation::parser())]
    pub(super) operation: Operation,
    #[command(flatten)]
    pub(super) ranks: Ranks,
    /// Where the buffers are. `cuda` goes through NCCL, or through a window on the GPUs
    #[arg(long, value_enum, ignore_case = true, default_value = "cpu")]
    pub(super) device: DeviceKind,
    /// How pairs of ranks do put, get, signal, put_signal or send_recv [default: ping, but a ring for send_recv]
    #[arg(long, value_enum, ignore_case = true)]
    pattern: Option<Pattern>,
    /// With --device cuda, where the local buffer and the window's part are, as in host,gpu [default: gpu]
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',', value_name = "BUFFER,PART")]
    memory: Vec<MemoryKind>,
    /// The smallest size [default: 8]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = parse_size)]
    minbytes: Option<usize>,
    /// The largest size [default: 128M]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = parse_size)]
    maxbytes: Option<usize>,
    /// What each size is multiplied by to give the next
    #[arg(short = 'f', long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(2..))]
    stepfactor: u32,
    /// What is added to each size to give the next, in place of a factor
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = parse_step, conflicts_with = "stepfactor")]
    stepbytes: Option<usize>,
    /// Exactly these sizes, as in 8,1K,16M
    #[arg(long, value_delimiter = ',', value_parser = parse_size)]
    #[arg(conflicts_with_all = ["minbytes", "maxbytes", "stepfactor", "stepbytes"])]
    sizes: Vec<usize>,
    /// A dtype, a list of them, or `all`
    #[arg(short = 'd', long, alias = "dtype", default_value = "f32", value_parser = |text: &str| parse_list(text, DType::ALL))]
    datatype: List<DType>,
    /// sum, prod, min, max, avg, band, bor, bxor, premul or custom, a list of them, or `all`
    #[arg(short = 'o', long, default_value = "sum", value_parser = |text: &str| parse_list(text, &Operator::all()))]
    op: List<Operator>,
    /// The root, for operations that have one
    #[arg(short = 'r', long, value_name = "RANK", default_value_t = 0)]
    pub(super) root: usize,
    /// How many tensors all_reduce_many cuts each size into
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(super) tensors: u32,
    #[command(flatten)]
    pub(super) timing: Method,
    /// 0 skips the check of the results
    #[arg(short = 'c', long, value_name = "0|1", default_value = "1", action = clap::ArgAction::Set)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    pub(super) check: bool,
    /// Print a JSON object for each size, and nothing else
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum DeviceKind {
    Cpu,
    #[value(aliases = ["gpu", "nccl"])]
    Cuda,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum MemoryKind {
    Host,
    Gpu,
}

/// Under this name, clap takes it for one value.
type List<T> = Vec<T>;

fn parse_list<T>(text: &str, all: &[T]) -> Result<Vec<T>, T::Err>
where
    T: FromStr + Clone,
{
    if text.trim().eq_ignore_ascii_case("all") {
        return Ok(all.to_vec());
    }
    text.split(',').map(str::parse).collect()
}

fn parse_step(text: &str) -> Result<usize, &'static str> {
    Some(parse_size(text)?).filter(|&step| step > 0).ok_or("a step must be above zero")
}

impl Arguments {
    pub(super) fn validate(&self) -> Result<()> {
        let operation = self.operation;
        if self.pattern.is_some() && !operation.is_one_sided() && operation != Operation::SendRecv {
            let fit = "put, get, signal, put_signal and send_recv";
            return Err(format!("--pattern is for {fit}, not {operation}").into());
        } else if self.pattern.is_some() && self.is_on_gpu() && operation == Operation::SendRecv {
            return Err("send_recv with --pattern needs --device cpu".into());
        } else if !(self.memory.is_empty() || self.is_on_gpu() && operation.is_one_sided()) {
            return Err("--memory is for put, get, signal and put_signal with --device cuda".into());
        } else if self.memory.len() > 2 {
            return Err("--memory takes at most two values: the buffer's, and the part's".into());
        }
        match self.bounds() {
            (smallest, largest) if smallest > largest => {
                Err(format!("-b is {smallest} bytes, which is more than -e's {largest}").into())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn is_on_gpu(&self) -> bool {
        matches!(self.device, DeviceKind::Cuda)
    }

    /// The memory of the local buffer and of the part. One value is for both.
    #[cfg(feature = "nccl")]
    pub(super) fn memory(&self) -> [MemoryKind; 2] {
        [self.memory.first(), self.memory.last()].map(|it| it.copied().unwrap_or(MemoryKind::Gpu))
    }

    /// Nothing unless the ranks work in pairs.
    pub(super) fn pattern(&self) -> Option<Pattern> {
        self.pattern.or(self.operation.is_one_sided().then_some(Pattern::Ping))
    }

    /// A default gives way to the bound that was given.
    fn bounds(&self) -> (usize, usize) {
        let smallest =
            self.minbytes.unwrap_or(DEFAULT_SMALLEST.min(self.maxbytes.unwrap_or(usize::MAX)));
        (smallest, self.maxbytes.unwrap_or(DEFAULT_LARGEST.max(smallest)))
    }

    pub(super) fn sizes(&self) -> Box<dyn Iterator<Item = usize> + '_> {
        if !self.sizes.is_empty() {
            return Box::new(self.sizes.iter().copied());
        }
        if matches!(self.operation, Operation::Barrier | Operation::Signal) {
            return Box::new([0].into_iter());
        }
        let (smallest, largest) = self.bounds();
        let next = |&size: &usize| match self.stepbytes {
            Some(step) => size.checked_add(step),
            None => Some(size.checked_mul(self.stepfactor as usize)?.max(1)),
        };
        Box::new(successors(Some(smallest), next).take_while(move |&size| size <= largest))
    }

    /// Each dtype with each operator, as far as the operation has them.
    pub(super) fn variants(&self) -> Vec<(DType, Option<Operator>)> {
        let dtypes = if self.operation.has_dtype() { &self.datatype[..] } else { &[DType::U8] };
        let operators = match self.operation.reduces() {
            true => self.op.iter().copied().map(Some).collect(),
            false => vec![None],
        };
        dtypes.iter().flat_map(|&dtype| operators.iter().map(move |&it| (dtype, it))).collect()
    }
}
