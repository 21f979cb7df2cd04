//! RDMA devices in memory. They panic where a real one would drop a packet or fail its queue pair.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allfold_transport::RawBytes;
use allfold_transport::sys::rdma::{
    Adapter, Completion, Connect, Fabric, Gid, Port, QueueAddress, QueuePair,
};
use mio::event::Source;
use mio::net::UnixStream;
use mio::{Interest, Registry, Token};

#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    queues: HashMap<u32, Queues>,
    made: u32,
    /// The length of each write so far.
    pub writes: Vec<usize>,
    /// While this is `Some`, writes arrive but do not finish. It lists their queue pairs.
    pub unacknowledged: Option<Vec<u32>>,
    /// While this is `Some`, writes do not leave. It lists them, with their queue pairs and immediates.
    pub delayed: Option<Vec<(u32, Range<usize>, u32)>>,
    pub has_device_failed: bool,
    pub looks_at_ports: usize,
    /// Writes fail.
    pub is_cut: bool,
    /// The length and the immediate that the next write claims to have.
    pub forgery: Option<(usize, u32)>,
}

struct Queues {
    /// The outgoing ring, and the incoming.
    rings: [RawBytes; 2],
    peer: Option<u32>,
    completions: VecDeque<io::Result<Completion>>,
    free_writes: usize,
    free_receives: usize,
    armed: Option<bool>,
    channel: UnixStream,
}

impl Queues {
    fn complete(&mut self, completion: io::Result<Completion>) {
        let is_solicited = !matches!(completion, Ok(Completion::Written));
        self.completions.push_back(completion);
        if self.armed.take_if(|writes_too| *writes_too || is_solicited).is_some() {
            self.channel.write_all(b"!").unwrap();
        }
    }
}

impl State {
    fn of(&mut self, number: u32) -> &mut Queues {
        self.queues.get_mut(&number).unwrap()
    }

    pub fn acknowledge(&mut self) {
        for number in self.unacknowledged.take().unwrap() {
            self.of(number).complete(Ok(Completion::Written));
        }
    }

    /// Ends the delay. The writes of a queue pair that has been destroyed are lost.
    pub fn deliver(&mut self) {
        for (number, range, immediate) in self.delayed.take().unwrap() {
            if self.queues.contains_key(&number) {
                self.transmit(number, range, immediate);
            }
        }
    }

    fn transmit(&mut self, number: u32, range: Range<usize>, immediate: u32) {
        let Queues { peer, rings: [outgoing, _], .. } = *self.of(number);
        let peer = peer.expect("this end is not connected");
        let Some(peer) = self.queues.get_mut(&peer).filter(|_| !self.is_cut) else {
            return self.of(number).complete(Err(io::Error::other("no answer")));
        };
        assert_eq!(peer.peer, Some(number), "the other end is not connected");
        peer.free_receives = peer.free_receives.checked_sub(1).expect("no receive is posted");
        assert!(range.end <= peer.rings[1].len());
        let [from, to] = [outgoing, peer.rings[1]].map(|it| it.as_ptr().wrapping_add(range.start));
        // SAFETY: the range lies in both rings.
        unsafe { from.copy_to(to, range.len()) };
        let (len, immediate) = self.forgery.take().unwrap_or((range.len(), immediate));
        peer.complete(Ok(Completion::Arrived { len, immediate }));
        match &mut self.unacknowledged {
            Some(held) => held.push(number),
            None => self.of(number).complete(Ok(Completion::Written)),
        }
    }

    pub fn queue_pairs(&self) -> usize {
        self.queues.len()
    }
}

impl Network {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn adapter(&self) -> ModelAdapter {
        let ports = vec![port(1, &[(Fabric::RoceV2Ipv4, "::ffff:127.0.0.1")])];
        let (ports, on_connect) = (Arc::new(ports.into()), Arc::new(|_| Ok(())));
        ModelAdapter { network: self.clone(), name: "model0", ports, refusal: None, on_connect }
    }
}

/// An active port with these GIDs.
pub fn port(number: u8, gids: &[(Fabric, &str)]) -> Port {
    let gid = |(index, &(fabric, text)): (u8, &(Fabric, &str))| Gid {
        index,
        address: text.parse().unwrap(),
        fabric,
    };
    Port { number, is_active: true, gids: (0..).zip(gids).map(gid).collect(), ..Port::default() }
}

pub struct ModelAdapter {
    pub network: Network,
    pub name: &'static str,
    pub ports: Arc<Mutex<Vec<Port>>>,
    /// Why it makes no queue pair.
    pub refusal: Option<&'static str>,
    /// Decides each attempt to connect, given the index of the GID.
    pub on_connect: Arc<dyn Fn(u8) -> io::Result<()> + Send + Sync>,
}

impl Adapter for ModelAdapter {
    fn name(&self) -> &str {
        self.name
    }

    fn ports(&self) -> io::Result<Vec<Port>> {
        self.network.state().looks_at_ports += 1;
        Ok(self.ports.lock().unwrap().clone())
    }

    fn queue_pair(
        self: Arc<Self>,
        _: &Port,
        gid: &Gid,
        ring_len: usize,
        depth: usize,
    ) -> io::Result<Box<dyn QueuePair>> {
        self.refusal.map_or(Ok(()), |why| Err(io::Error::other(why)))?;
        let (near, far) = UnixStream::pair()?;
        let mut memory = [vec![0; ring_len], vec![0; ring_len]];
        // SAFETY: the queue pair keeps the memory, and takes the rings off the network when it goes.
        let rings = memory.each_mut().map(|it| unsafe { RawBytes::new(it.as_mut_ptr(), ring_len) });
        let mut state = self.network.state();
        state.made += 1;
        let number = state.made;
        let queues = Queues {
            rings,
            peer: None,
            completions: VecDeque::new(),
            free_writes: depth,
            free_receives: depth,
            armed: None,
            channel: far,
        };
        state.queues.insert(number, queues);
        drop(state);
        let objects = Arc::new(Objects { adapter: self, number, _memory: memory });
        Ok(Box::new(ModelPair { objects, fabric: gid.fabric, channel: near, rings }))
    }
}

struct ModelPair {
    objects: Arc<Objects>,
    fabric: Fabric,
    channel: UnixStream,
    rings: [RawBytes; 2],
}

/// What a queue pair shares with its connector.
struct Objects {
    adapter: Arc<ModelAdapter>,
    number: u32,
    _memory: [Vec<u8>; 2],
}

impl Objects {
    fn state(&self) -> MutexGuard<'_, State> {
        self.adapter.network.state()
    }
}

impl QueuePair for ModelPair {
    fn address(&self) -> QueueAddress {
        let (fabric, number) = (self.fabric, self.objects.number);
        let (gid, lid, mtu, is_global, first_packet, ring, key) = Default::default();
        QueueAddress { fabric, gid, lid, mtu, is_global, number, first_packet, ring, key }
    }

    fn connector(&mut self, &peer: &QueueAddress, _: Duration) -> Connect {
        let objects = self.objects.clone();
        Box::new(move |gid| {
            (objects.adapter.on_connect)(gid.index)?;
            objects.state().of(objects.number).peer = Some(peer.number);
            Ok(())
        })
    }

    fn check_device(&self) -> io::Result<()> {
        if self.objects.state().has_device_failed {
            Err(io::Error::other("broken"))
        } else {
            Ok(())
        }
    }

    fn outgoing(&self) -> RawBytes {
        self.rings[0]
    }

    fn incoming(&self) -> RawBytes {
        self.rings[1]
    }

    fn write(&mut self, range: Range<usize>, immediate: u32) -> io::Result<()> {
        let state = &mut *self.objects.state();
        state.writes.push(range.len());
        let own = state.of(self.objects.number);
        own.free_writes = own.free_writes.checked_sub(1).expect("the send queue overflows");
        match &mut state.delayed {
            Some(delayed) => delayed.push((self.objects.number, range, immediate)),
            None => state.transmit(self.objects.number, range, immediate),
        }
        Ok(())
    }

    fn poll(&mut self) -> io::Result<Option<Completion>> {
        let mut state = self.objects.state();
        let own = state.of(self.objects.number);
        let completion = own.completions.pop_front().transpose()?;
        match completion {
            Some(Completion::Written) => own.free_writes += 1,
            Some(Completion::Arrived { .. }) => own.free_receives += 1,
            None => {}
        }
        Ok(completion)
    }

    fn arm(&mut self, writes_too: bool) -> io::Result<()> {
        let mut state = self.objects.state();
        let own = state.of(self.objects.number);
        own.armed = own.armed.max(Some(writes_too));
        Ok(())
    }

    fn handle_readable(&mut self) {
        while let Ok(1..) = self.channel.read(&mut [0; 64]) {}
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        self.state().queues.remove(&self.number);
    }
}

impl Source for ModelPair {
    fn register(&mut self, registry: &Registry, token: Token, _: Interest) -> io::Result<()> {
        self.channel.register(registry, token, Interest::READABLE)
    }

    fn reregister(&mut self, registry: &Registry, token: Token, _: Interest) -> io::Result<()> {
        self.channel.reregister(registry, token, Interest::READABLE)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        self.channel.deregister(registry)
    }
}
