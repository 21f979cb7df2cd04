//! Times one-sided operations between two ranks with GPUs, in the patterns of `pair`.

use std::cell::RefCell;
use std::fmt;
use std::time::{Duration, Instant};

use allfold::nccl::{DeviceBuffer, GetBuffer, Gpu, GpuWindow, Memory, PutBuffer, Stream};
use allfold::{Context, DType, Result};

use super::arguments::{Arguments, MemoryKind};
use super::case::Case;
use super::operation::Operation::*;
use super::pattern::Pattern;
use super::{cuda, pair};

const SIGNAL: usize = 0;

pub struct CudaPair {
    gpu: Gpu,
    stream: Stream,
    pattern: Pattern,
    buffer: Memory,
    part: Memory,
    /// The last case's, which serves all its batches.
    window: RefCell<Option<GpuWindow>>,
}

impl CudaPair {
    pub fn open(context: &Context, arguments: &Arguments, pattern: Pattern) -> crate::Result<Self> {
        let gpu = cuda::open_gpu(context)?;
        let memory = |kind| if kind == MemoryKind::Host { Memory::Host } else { Memory::Gpu };
        let ([buffer, part], stream) = (arguments.memory().map(memory), Stream::new(&gpu)?);
        Ok(Self { gpu, stream, pattern, buffer, part, window: RefCell::default() })
    }

    /// Every rank must call it.
    fn window(&self, context: &Context, len: usize, dtype: DType) -> Result<GpuWindow> {
        let fits = |it: &GpuWindow| it.len_of(0) == Some(len) && it.dtype() == dtype;
        let window = match self.window.take().filter(fits) {
            Some(window) => window,
            None => GpuWindow::new(context, Some(&self.gpu), self.part, len, dtype, 1)?,
        };
        Ok(self.window.borrow_mut().insert(window).with_stream(&self.stream))
    }

    /// The time runs from the first call until the last has landed.
    pub fn repeat(&self, case: &mut Case, calls: u64) -> Result<Duration> {
        let Case { context, operation, place, .. } = *case;
        let (input, output) = (case.input.tensor(), &mut *case.output);
        let window = self.window(context, case.layout.count, input.dtype())?;
        let (partner, is_put) = (place.partner(), matches!(operation, Put | PutSignal));
        // The own part stands in for one of the buffers.
        let (in_part, local) =
            if is_put { (output.tensor(), input) } else { (input, output.tensor()) };
        window.put(in_part, place.rank, 0)?;
        let on_device = self.buffer == Memory::Gpu;
        let copy = on_device.then(|| DeviceBuffer::from_host(&self.gpu, local)).transpose()?;
        let source = copy.as_ref().map_or(PutBuffer::from(input), PutBuffer::from);
        let mut call = || match operation {
            Put => window.put(source, partner, 0),
            PutSignal => window.put_signal(source, partner, 0, SIGNAL, 1),
            Get => {
                let into = copy.as_ref().map_or(output.tensor_mut().into(), GetBuffer::from);
                window.get(into, partner, 0)
            }
            _ => window.signal(partner, SIGNAL, 1),
        };
        window.fence()?;

        let start = Instant::now();
        for number in 1..=calls {
            match self.pattern {
                Pattern::PingPong => {
                    let wait = || match on_device {
                        true => window.enqueue_wait_signal(
                            SIGNAL,
                            number,
                            &[partner],
                            context.timeout(),
                        ),
                        false => window.wait_signal(SIGNAL, number, &[partner], context.timeout()),
                    };
                    if !place.leads() {
                        wait()?;
                    }
                    call()?;
                    if matches!(operation, Put | Get) {
                        window.signal(partner, SIGNAL, 1)?;
                    }
                    if place.leads() {
                        wait()?;
                    }
                }
                _ if !place.leads() => break,
                Pattern::Ping => call().and_then(|()| window.flush())?,
                Pattern::Throughput => call()?,
            }
        }
        window.flush()?;
        let elapsed = start.elapsed();

        window.fence()?;
        let signal = window.reset_signal(SIGNAL)?;
        let (in_part, local) = match is_put {
            true => (&mut case.output, &mut case.input),
            false => (&mut case.input, &mut case.output),
        };
        window.get(in_part.tensor_mut(), place.rank, 0)?;
        copy.map_or(Ok(()), |copy| copy.copy_to_host(local.tensor_mut()))?;
        let (time, miscount) =
            pair::outcome((operation, self.pattern), place.leads(), calls, (elapsed, signal));
        case.miscount = miscount;
        Ok(time)
    }
}

impl fmt::Display for CudaPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |memory| if memory == Memory::Host { "host" } else { "GPU" };
        write!(f, "{}; {} buffer, {} part", self.gpu, name(self.buffer), name(self.part))
    }
}
