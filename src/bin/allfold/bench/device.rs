//! Where the buffers are, and so which library call is timed.

use std::time::Duration;

use allfold::Context;

use super::arguments::{Arguments, DeviceKind};
use super::case::Case;
#[cfg(feature = "nccl")]
use super::cuda::Cuda;
#[cfg(feature = "nccl")]
use super::cuda_pair::CudaPair;
use super::operator::Operator;
use crate::Result;

pub enum Device {
    Cpu,
    #[cfg(feature = "nccl")]
    Cuda(Cuda),
    #[cfg(feature = "nccl")]
    CudaPair(CudaPair),
}

#[cfg_attr(not(feature = "nccl"), allow(unused_variables, reason = "only a GPU needs them"))]
impl Device {
    /// Every rank must call it.
    pub fn open(context: &Context, arguments: &Arguments) -> Result<Self> {
        match arguments.device {
            DeviceKind::Cpu => Ok(Self::Cpu),
            #[cfg(feature = "nccl")]
            DeviceKind::Cuda => match arguments.pattern() {
                Some(pattern) => CudaPair::open(context, arguments, pattern).map(Self::CudaPair),
                None => Cuda::open(context, arguments).map(Self::Cuda),
            },
            #[cfg(not(feature = "nccl"))]
            DeviceKind::Cuda => Err("--device cuda needs a build with `--features nccl`".into()),
        }
    }

    /// Whether the device's interface can express the reduction. It may yet refuse it.
    pub fn takes(&self, operator: Option<Operator>) -> bool {
        matches!(self, Self::Cpu) || matches!(operator, None | Some(Operator::BuiltIn(_)))
    }

    /// What to add to the description of this rank.
    pub fn describe(&self) -> String {
        match self {
            Self::Cpu => String::new(),
            #[cfg(feature = "nccl")]
            Self::Cuda(cuda) => format!("; {}", cuda.gpu()),
            #[cfg(feature = "nccl")]
            Self::CudaPair(pair) => format!("; {pair}"),
        }
    }

    /// Makes the case's call so many times, and says how long that took.
    pub fn repeat(
        &self,
        case: &mut Case,
        operator: Option<Operator>,
        calls: u64,
    ) -> allfold::Result<Duration> {
        match self {
            Self::Cpu => case.repeat(calls),
            #[cfg(feature = "nccl")]
            Self::Cuda(cuda) => cuda.repeat(case, operator, calls),
            #[cfg(feature = "nccl")]
            Self::CudaPair(pair) => pair.repeat(case, calls),
        }
    }
}
