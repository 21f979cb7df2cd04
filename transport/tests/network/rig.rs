//! An endpoint whose handler reports what it is told.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use allfold_transport::connect::{Config, ConnectionHandler, Connector};
use allfold_transport::engine::Admission;
use allfold_transport::link::{Link, ZeroCopy};
use allfold_transport::{EndpointId, EndpointInfo, Loss, RawBytes, sys};

/// Longer than anything here should take.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub type Pair = (Box<dyn Link>, Box<dyn Link>);

enum Event {
    Link(Box<dyn Link>),
    Stream(Box<dyn Link>),
    Failed(Loss),
    Abandoned,
}

pub struct Board {
    events: mpsc::Sender<Event>,
    /// The next answers to callers, after which all are welcome.
    pub admissions: Mutex<VecDeque<Admission>>,
    pub callers: Mutex<Vec<EndpointInfo>>,
    pub wanted: AtomicBool,
}

impl ConnectionHandler for Board {
    fn admit(&self, caller: &EndpointInfo, _generation: u32) -> Admission {
        self.callers.lock().unwrap().push(caller.clone());
        self.admissions.lock().unwrap().pop_front().unwrap_or(Admission::Welcome)
    }

    fn abandon(&self, _caller: EndpointId) {
        let _ = self.events.send(Event::Abandoned);
    }

    fn attach(&self, _peer: EndpointId, link: Box<dyn Link>) {
        let _ = self.events.send(Event::Link(link));
    }

    fn attach_stream(&self, _peer: EndpointId, link: Box<dyn Link>) {
        let _ = self.events.send(Event::Stream(link));
    }

    fn is_wanted(&self, _peer: EndpointId) -> bool {
        self.wanted.load(Ordering::SeqCst)
    }

    fn dial_accepted(&self, _peer: EndpointId) {}

    fn may_ask(&self, _peer: EndpointId) -> Option<u32> {
        Some(0)
    }

    fn dial_failed(&self, _peer: EndpointId, loss: Loss) {
        let _ = self.events.send(Event::Failed(loss));
    }

    fn endpoints_on_host(&self) -> usize {
        2
    }

    fn find(&self, _peer: EndpointId) -> Option<Arc<EndpointInfo>> {
        None
    }

    fn register(&self, _peer: EndpointId, _connection: &mut dyn Link) -> io::Result<()> {
        Ok(())
    }

    fn wake(&self, _peer: EndpointId) {}
}

pub fn config() -> Config {
    Config {
        id: EndpointId(sys::random()),
        host_id: "here".to_owned(),
        peer_timeout: PATIENCE,
        shared_memory: false,
        rdma: None,
        streams: 1,
        zero_copy: ZeroCopy::On,
        reconnect: false,
        secret: None,
        tls: None,
    }
}

pub fn sharing() -> Config {
    Config { shared_memory: true, ..config() }
}

pub fn info(id: EndpointId, addresses: &[SocketAddr]) -> EndpointInfo {
    EndpointInfo {
        id,
        host: "h".to_owned(),
        host_id: "here".to_owned(),
        pid: 7,
        cores: allfold_transport::Cores::new(0..2, None),
        addresses: addresses.to_vec(),
    }
}

pub struct Node {
    pub connector: Connector,
    pub board: Arc<Board>,
    pub info: EndpointInfo,
    events: mpsc::Receiver<Event>,
}

impl Node {
    pub fn try_new(config: Config) -> io::Result<Self> {
        let (sender, events) = mpsc::channel();
        let board = Arc::new(Board {
            events: sender,
            admissions: Mutex::default(),
            callers: Mutex::default(),
            wanted: true.into(),
        });
        let connector = Connector::start(config.clone(), board.clone())?;
        let addresses = connector.listen(&[Ipv4Addr::LOCALHOST.into()], None)?;
        Ok(Self {
            connector,
            board,
            info: EndpointInfo { host_id: config.host_id, ..info(config.id, &addresses) },
            events,
        })
    }

    pub fn new(config: Config) -> Self {
        Self::try_new(config).unwrap()
    }

    pub fn address(&self) -> SocketAddr {
        self.info.addresses[0]
    }

    pub fn dial(&self, peer: &EndpointInfo) -> &Self {
        self.connector.dial(Arc::new(self.info.clone()), Arc::new(peer.clone()));
        self
    }

    pub fn outcome(&self) -> Result<Box<dyn Link>, Loss> {
        match self.events.recv_timeout(PATIENCE).unwrap() {
            Event::Link(link) => Ok(link),
            Event::Failed(loss) => Err(loss),
            _ => panic!("neither a first link nor a loss"),
        }
    }

    pub fn link(&self) -> Box<dyn Link> {
        self.outcome().unwrap()
    }

    pub fn loss(&self) -> Loss {
        self.outcome().map(|link| link.capabilities()).unwrap_err()
    }

    pub fn stream(&self) -> Box<dyn Link> {
        match self.events.recv_timeout(PATIENCE).unwrap() {
            Event::Stream(link) => link,
            _ => panic!("not a stream"),
        }
    }

    pub fn link_unless_abandoned(&self) -> Option<Box<dyn Link>> {
        match self.events.recv_timeout(PATIENCE).unwrap() {
            Event::Link(link) => Some(link),
            Event::Abandoned => None,
            _ => panic!("neither a first link nor an abandoned one"),
        }
    }

    pub fn hears_nothing_for(&self, time: Duration) -> bool {
        self.events.recv_timeout(time).is_err()
    }
}

pub fn pair(caller: Config, callee: Config) -> Pair {
    let (caller, callee) = (Node::new(caller), Node::new(callee));
    (caller.dial(&callee.info).link(), callee.link())
}

/// The words of the loss that `caller` meets, which must not suggest that the callee has exited.
pub fn failure(caller: &Node, callee: &EndpointInfo) -> String {
    match caller.dial(callee).loss() {
        Loss::Unreachable { error, .. } => error,
        loss => panic!("{loss:?}"),
    }
}

pub fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// What the other end sends before it closes `stream`.
pub fn read_to_close(mut stream: &TcpStream) -> Vec<u8> {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert!(
            matches!(
                error.kind(),
                io::ErrorKind::ConnectionReset | io::ErrorKind::ConnectionAborted
            ),
            "{error}"
        );
    }
    bytes
}

#[cfg(feature = "tls")]
pub fn block_on<T>(task: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(task)
}

/// Polls until there is a value.
pub fn eventually<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE);
        std::thread::yield_now();
    }
}

/// Checks that the two are the ends of one link.
pub fn assert_joined((mut near, mut far): Pair) {
    assert_eq!(near.write(b"to ", b"you").unwrap(), 6);
    assert_eq!(far.write(b"", b"and me").unwrap(), 6);
    for (link, expected) in [(&mut far, b"to you"), (&mut near, b"and me")] {
        eventually(|| (link.peek(6).unwrap() == expected).then_some(()));
    }
}

pub fn write_zero_copy(link: &mut dyn Link, head: &[u8], body: &[u8]) -> io::Result<usize> {
    // SAFETY: the link only reads the bytes, and the kernel keeps the pages that it holds.
    link.write_zero_copy(head, unsafe { RawBytes::new(body.as_ptr().cast_mut(), body.len()) })
}

/// Writes sevens until the link takes no more, and returns how many.
pub fn fill(link: &mut dyn Link) -> usize {
    let sevens = [7; 50_000];
    std::iter::repeat_with(|| link.write(&[], &sevens).unwrap())
        .take_while(|&taken| taken > 0)
        .sum()
}

/// Reads until the link fails, and returns the bytes and the error.
pub fn read_to_end(link: &mut dyn Link) -> (Vec<u8>, io::Error) {
    let (mut bytes, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    let error = eventually(|| {
        link.handle_readable();
        link.read(&mut buffer).map(|len| bytes.extend_from_slice(&buffer[..len])).err()
    });
    (bytes, error)
}
