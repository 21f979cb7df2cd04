//! This process's membership of one window: its memory and its threads, from its start to its end.

use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use allfold_transport::log;

use super::Memory;
use super::monitor::Monitor;
use super::proxy::Proxy;
use super::routes::{self, Opened, Route, Routes, WINDOW};
use super::server::Server;
use super::staging::Staging;
use super::state::State;
use crate::nccl::Gpu;
use crate::nccl::wait::{self, GRACE};
use crate::nccl::watch::Watch;
use crate::{Context, DType, Error, Operation, Result};

const CLOSE: Operation = Operation::named("close");

pub(super) struct Member {
    pub gpu: Option<Gpu>,
    pub state: Arc<State>,
    pub monitor: Arc<Monitor>,
    pub proxy: Arc<Proxy>,
    pub routes: Routes,
    pub staging: Staging,
    threads: Vec<JoinHandle<()>>,
}

impl Member {
    pub fn join(
        context: &Context,
        gpu: Option<&Gpu>,
        memory: Memory,
        elements: (usize, DType),
        signals: usize,
    ) -> Result<Self> {
        let watch = Watch::start(context)?;
        let Opened { host, map, routes, buffers, marks } =
            match routes::open(watch.group(), gpu, memory, elements, signals) {
                Ok(opened) => opened,
                // Every rank refuses. Without a goodbye, a slower one would take this one for dead.
                Err(error @ Error::Refused { .. }) => {
                    watch.leave(0);
                    return Err(error);
                }
                Err(error) => return Err(watch.failure(0).unwrap_or(error)),
            };
        let state = Arc::new(State::new(watch, host, map));
        let (monitor, (proxy, queue)) = (Monitor::new(&state, marks), Proxy::new(&state));
        let (gpu, staging, threads) = (gpu.cloned(), Staging::default(), Vec::new());
        let mut member = Self {
            gpu,
            state: state.clone(),
            monitor: monitor.clone(),
            proxy: proxy.clone(),
            routes,
            staging,
            threads,
        };
        let server = Server { state, part: member.own_part().1, buffers };
        let origins = member.routes.origins.clone();
        member.spawn("allfold-monitor", move || monitor.run())?;
        if !origins.is_empty() {
            if memory == Memory::Gpu && member.gpu.as_ref().is_some_and(Gpu::loads_lazily) {
                log!(
                    WARN,
                    "a kernel's first launch can stall the accesses that reach this rank's GPU over \
                     links: set CUDA_MODULE_LOADING=EAGER"
                );
            }
            member.spawn("allfold-server", move || server.run(&origins))?;
        }
        if member.gpu.is_some() && member.routes.has_link() {
            member.spawn("allfold-proxy", move || proxy.run(queue))?;
        }
        Ok(member)
    }

    fn spawn(&mut self, name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
        self.threads.push(wait::spawn(name, body).map_err(|error| self.state.fail(WINDOW, error))?);
        Ok(())
    }

    pub fn own_part(&self) -> (Memory, u64) {
        match self.routes.to(self.state.map.rank) {
            Route::Direct(memory, address) => (memory, address),
            Route::Link => unreachable!("a rank addresses its own part"),
        }
    }

    /// Gives enqueued accesses a short while to finish.
    fn finish(&self) -> Result<()> {
        let Self { state, monitor, proxy, .. } = self;
        if thread::panicking() {
            let (rank, reason) = (state.map.rank, "its thread panicked".into());
            return Err(Error::Aborted { operation: CLOSE, rank, reason });
        }
        wait::poll(CLOSE, GRACE, || {
            state.check(CLOSE).map(|()| proxy.is_idle() && monitor.unmet().is_empty())
        })?;
        // Else a rank could see this one leave before its last signal. That rank may have left too.
        let _ = state.links.flush(&state.group().with_timeout(GRACE));
        Ok(())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let (routes, staging) = (mem::take(&mut self.routes), mem::take(&mut self.staging));
        // Leaked unless the job below runs, since streams and threads may still be using it.
        let (memory, threads) =
            (ManuallyDrop::new((staging, routes)), mem::take(&mut self.threads));
        if let Some(Error::Forked { .. }) = self.state.group().failure() {
            return mem::forget(threads);
        }
        if let Err(error) = self.finish() {
            self.state.fail(CLOSE, error);
        }
        self.state.close();
        self.proxy.stop();
        let gpu = self.gpu.clone();
        wait::clean_up([move || {
            for thread in threads {
                thread.thread().unpark();
                let _ = thread.join();
            }
            let synchronized = gpu.map_or(Ok(()), |gpu| gpu.synchronize(CLOSE));
            drop(ManuallyDrop::into_inner(memory));
            synchronized
        }]);
    }
}
