//! One endpoint: a listener, its links, and the threads that serve them.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::Interest;

use crate::connect::{Config, ConnectionHandler, Connector};
use crate::engine::{Admission, BUDGET, Engine, LinkId};
use crate::link::Link;
use crate::progress::{Core, Guard, Progress, Scheduler};
use crate::sys::{Birth, LocalStream};
use crate::{EndpointId, EndpointInfo, Loss, log};

/// How long closing tries to deliver notices and goodbyes.
const FINAL_NOTICES: Duration = Duration::from_millis(500);

/// An endpoint whose transfers are posted by `S`.
pub struct Device<S: Scheduler> {
    progress: Arc<Progress<S>>,
    /// Gone once the device is closed.
    threads: Mutex<Option<Threads>>,
    id: EndpointId,
    peer_timeout: Duration,
    birth: Birth,
}

struct Threads {
    connector: Arc<Connector>,
    background: JoinHandle<()>,
    listening: Option<Vec<SocketAddr>>,
}

impl<S: Scheduler> Device<S> {
    /// Starts an endpoint that does not listen yet.
    pub fn start(config: Config, scheduler: S) -> io::Result<Self> {
        let (id, peer_timeout) = (config.id, config.peer_timeout);
        // A caller's info serves only until its group is joined, which brings the addresses.
        let me = Arc::new(EndpointInfo::new(id, config.host_id.clone(), Vec::new()));
        let (progress, registry) = Progress::new(Engine::new(me.clone(), BUDGET), scheduler)?;
        let progress = Arc::new(progress);
        let connector = Arc::new(Connector::start(
            config,
            Arc::new(Handler { progress: progress.clone(), registry }),
        )?);
        let background = progress.start_background()?;
        let dialler = connector.clone();
        progress.lock().dial = Some(Box::new(move |peer| dialler.dial(me.clone(), peer)));
        let threads = Mutex::new(Some(Threads { connector, background, listening: None }));
        Ok(Self { progress, threads, id, peer_timeout, birth: Birth::now() })
    }

    /// The endpoint's id.
    pub fn id(&self) -> EndpointId {
        self.id
    }

    /// Listens on these addresses, and says where it does. A device that listens already keeps its
    /// addresses, and adds these only if it has been on loopback alone and they are not.
    pub fn listen(
        &self,
        on: &[IpAddr],
        ports: Option<RangeInclusive<u16>>,
    ) -> io::Result<Vec<SocketAddr>> {
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        let threads = threads.as_mut().ok_or_else(|| io::Error::other("the device is closed"))?;
        let serves = |bound: &&Vec<SocketAddr>| {
            on.iter().all(IpAddr::is_loopback) || bound.iter().any(|it| !it.ip().is_loopback())
        };
        match threads.listening.as_ref().filter(serves) {
            Some(bound) => Ok(bound.clone()),
            None => Ok(threads.listening.insert(threads.connector.listen(on, ports)?).clone()),
        }
    }

    /// Gives `answer` each process of this user on this host that calls, on a thread of its own.
    pub fn serve_locally(
        &self,
        answer: impl Fn(LocalStream) + Send + Sync + 'static,
    ) -> io::Result<()> {
        let threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        let threads = threads.as_ref().ok_or_else(|| io::Error::other("the device is closed"))?;
        threads.connector.serve_locally(answer)
    }

    /// Runs `work` under the lock, and leaves users' code to the other threads. `None` in a forked
    /// child.
    pub fn visit<T>(&self, work: impl FnOnce(&mut Core<S>) -> T) -> Option<T> {
        (!self.birth.is_forked()).then(|| self.progress.visit(work))
    }

    /// Takes the engine. `None` in a forked child, where the lock's holder may not exist.
    #[inline]
    pub fn lock(&self) -> Option<Guard<'_, S>> {
        (!self.birth.is_forked()).then(|| self.progress.lock())
    }

    /// Says goodbye, waits for the peers to have what was sent, and stops the threads. Returns the
    /// peers that did not confirm it in time. The engine's groups must have been released.
    pub fn close(&self) -> Vec<EndpointInfo> {
        if self.birth.is_forked() {
            return Vec::new();
        }
        let Some(threads) = self.threads.lock().unwrap_or_else(PoisonError::into_inner).take()
        else {
            return Vec::new();
        };
        let (mut core, began) = (self.progress.lock(), Instant::now());
        core.engine.close();
        // Closing a socket with input unread resets it, and Windows then discards what the peer has
        // yet to read. So this reads on until the peers, who have our goodbye, hang up.
        core.wait_until(Some(began + FINAL_NOTICES), |core| {
            (core.engine.is_flushed() && !core.engine.has_socket_links()).then_some(())
        });
        let patience = if std::thread::panicking() { FINAL_NOTICES } else { self.peer_timeout };
        core.wait_until(began.checked_add(patience), |core| {
            let is_confirmed = core.engine.unconfirmed().next().is_none();
            (is_confirmed && !core.engine.is_draining()).then_some(())
        });
        let unconfirmed = core.engine.unconfirmed().cloned().collect();
        core.dial = None;
        drop(core);
        drop(threads.connector);
        self.progress.lock().engine.hang_up();
        self.progress.stop_background();
        // A waker that drops the last handle runs on the background thread itself.
        if threads.background.thread().id() != std::thread::current().id()
            && threads.background.join().is_err()
        {
            log!(ERROR, "the background thread had panicked");
        }
        unconfirmed
    }
}

impl<S: Scheduler> Drop for Device<S> {
    fn drop(&mut self) {
        if self.birth.is_forked() {
            // The threads are the parent's, and so is all that they share.
            std::mem::forget((self.progress.clone(), std::mem::take(&mut self.threads)));
        }
        self.close();
    }
}

/// Passes the connector's dials and links to the engine.
struct Handler<S> {
    progress: Arc<Progress<S>>,
    registry: mio::Registry,
}

impl<S: Scheduler> Handler<S> {
    /// Registers a link with the poller, and gives it to the engine through `attach`.
    fn install(
        &self,
        peer: EndpointId,
        mut link: Box<dyn Link>,
        attach: fn(&mut Engine, LinkId, Box<dyn Link>),
    ) {
        let registered = self.register(peer, link.as_mut());
        self.progress.without_callbacks(|engine| match (engine.link_id(peer), registered) {
            (Some(id), Ok(())) => attach(engine, id, link),
            (Some(id), Err(error)) => engine.handle_link_failure(id, error.into()),
            (None, _) => {}
        });
    }
}

impl<S: Scheduler> ConnectionHandler for Handler<S> {
    fn admit(&self, caller: &EndpointInfo, generation: u32) -> Admission {
        self.progress.without_callbacks(|engine| engine.admit(caller, generation))
    }

    fn abandon(&self, caller: EndpointId) {
        self.progress.without_callbacks(|engine| engine.abandon(caller));
    }

    fn attach(&self, peer: EndpointId, link: Box<dyn Link>) {
        self.install(peer, link, Engine::attach);
    }

    fn attach_stream(&self, peer: EndpointId, link: Box<dyn Link>) {
        self.install(peer, link, Engine::attach_stream);
    }

    fn is_wanted(&self, peer: EndpointId) -> bool {
        self.progress.without_callbacks(|engine| engine.is_wanted(peer))
    }

    fn dial_accepted(&self, peer: EndpointId) {
        self.progress.without_callbacks(|engine| engine.handle_dial_accepted(peer));
    }

    fn may_ask(&self, peer: EndpointId) -> Option<u32> {
        self.progress.without_callbacks(|engine| engine.may_ask(peer))
    }

    fn dial_failed(&self, peer: EndpointId, loss: Loss) {
        self.progress.without_callbacks(|engine| engine.handle_dial_failure(peer, loss));
    }

    fn endpoints_on_host(&self) -> usize {
        self.progress.without_callbacks(|engine| engine.endpoints_on_host())
    }

    fn find(&self, peer: EndpointId) -> Option<Arc<EndpointInfo>> {
        self.progress.without_callbacks(|engine| engine.endpoint(peer))
    }

    fn register(&self, peer: EndpointId, link: &mut dyn Link) -> io::Result<()> {
        let id = self.progress.without_callbacks(|engine| engine.link_id(peer));
        let (Some(LinkId(id)), Some(source)) = (id, link.source()) else { return Ok(()) };
        self.registry.register(source, mio::Token(id), Interest::READABLE | Interest::WRITABLE)
    }

    fn wake(&self, peer: EndpointId) {
        self.progress.without_callbacks(|engine| {
            if let Some(id) = engine.link_id(peer) {
                engine.handle_readable(id);
                engine.sweep();
            }
        });
    }
}
