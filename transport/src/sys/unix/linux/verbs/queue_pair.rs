//! A reliable queue pair, with its rings, its completion queue and its completion channel.

use std::ffi::{CStr, c_int};
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use mio::event::Source;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::adapter::VerbsAdapter;
use super::connect::{Transition, to_initial, to_receiving, to_sending};
use super::ffi::*;
use super::library::{Owned, check, stop_blocking};
use super::memory::Pages;
use crate::RawBytes;
use crate::sys::rdma::{Completion, Connect, Gid, Port, QueueAddress, QueuePair};

/// No call says how many bytes a device can take inline, so these are tried in turn.
const INLINE_LIMITS: [u32; 3] = [220, 64, 0];

pub struct VerbsQueuePair {
    /// Shared with the thread that connects it.
    objects: Arc<Objects>,
    own: QueueAddress,
    port: u8,
    inline_limit: usize,
    /// Where the peer's incoming ring starts, and its key.
    remote: (u64, u32),
    /// `writes_too` of the last `arm`, until its event has been read.
    armed: Option<bool>,
}

/// The fields are dropped in order, and each comes before those that it was made from.
struct Objects {
    queue_pair: Owned<ibv_qp>,
    outgoing: Ring,
    incoming: Ring,
    completions: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    /// One for each link, so that no peer can write to another's ring.
    _domain: Owned<ibv_pd>,
    adapter: Arc<VerbsAdapter>,
}

impl Objects {
    fn modify(&self, (mut attributes, mask): Transition) -> io::Result<()> {
        let modify = self.adapter.library.ibv_modify_qp;
        // SAFETY: the queue pair is live.
        check(unsafe { modify(self.queue_pair.as_ptr(), &mut attributes, IBV_QP_STATE | mask) })
    }
}

struct Ring {
    _region: Owned<ibv_mr>,
    pages: Pages,
    local_key: u32,
    remote_key: u32,
}

impl Ring {
    /// # Safety
    ///
    /// `domain` must outlive it.
    unsafe fn new(
        adapter: &VerbsAdapter,
        domain: &Owned<ibv_pd>,
        len: usize,
        access: u32,
    ) -> io::Result<Self> {
        let (library, pages) = (adapter.library, Pages::new(len)?);
        let start = pages.bytes().as_ptr().cast();
        // SAFETY: the caller's promise, and the region is dropped before its pages.
        unsafe {
            let region = (library.ibv_reg_mr)(domain.as_ptr(), start, len, access as c_int);
            let _region = Owned::new(region, library.ibv_dereg_mr)?;
            Ok(Self { _region, pages, local_key: (*region).lkey, remote_key: (*region).rkey })
        }
    }
}

impl VerbsQueuePair {
    pub fn new(
        adapter: Arc<VerbsAdapter>,
        port: &Port,
        gid: &Gid,
        ring_len: usize,
        depth: u32,
    ) -> io::Result<Self> {
        let (library, context) = (adapter.library, adapter.context.as_ptr());
        // SAFETY: each object is made from live ones, which are dropped after it, here or as fields.
        let mut made = unsafe {
            let domain = Owned::new((library.ibv_alloc_pd)(context), library.ibv_dealloc_pd)?;
            let channel = (library.ibv_create_comp_channel)(context);
            let channel = Owned::new(channel, library.ibv_destroy_comp_channel)?;
            stop_blocking((*channel.as_ptr()).fd)?;
            let entries = 2 * depth as c_int;
            let queue = (library.ibv_create_cq)(context, entries, null_mut(), channel.as_ptr(), 0);
            let completions = Owned::new(queue, library.ibv_destroy_cq)?;
            let writable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
            let incoming = Ring::new(&adapter, &domain, ring_len, writable)?;
            let outgoing = Ring::new(&adapter, &domain, ring_len, 0)?;
            let create = |max_inline_data| {
                let mut wanted = ibv_qp_init_attr {
                    send_cq: queue,
                    recv_cq: queue,
                    cap: ibv_qp_cap {
                        max_send_wr: depth,
                        max_recv_wr: depth,
                        max_send_sge: 1,
                        max_recv_sge: 1,
                        max_inline_data,
                    },
                    qp_type: IBV_QPT_RC,
                    ..Default::default()
                };
                let made = (library.ibv_create_qp)(domain.as_ptr(), &mut wanted);
                Owned::new(made, library.ibv_destroy_qp).map(|made| (made, max_inline_data))
            };
            let [first, others @ ..] = INLINE_LIMITS;
            let (queue_pair, inline_limit) = (others.into_iter())
                .fold(create(first), |made, limit| made.or_else(|_| create(limit)))?;
            let own = QueueAddress {
                fabric: gid.fabric,
                gid: gid.address.to_bits(),
                lid: port.lid,
                mtu: port.mtu,
                is_global: port.is_global.into(),
                number: (*queue_pair.as_ptr()).qp_num,
                // Random, so that a late packet for an earlier queue pair of this number is refused.
                first_packet: crate::sys::random() as u32 & 0xff_ffff,
                ring: incoming.pages.bytes().as_ptr() as u64,
                key: incoming.remote_key,
            };
            let objects = Objects {
                queue_pair,
                outgoing,
                incoming,
                completions,
                channel,
                _domain: domain,
                adapter,
            };
            Self {
                objects: Arc::new(objects),
                own,
                port: port.number,
                inline_limit: inline_limit as usize,
                remote: (0, 0),
                armed: None,
            }
        };
        made.objects.modify(to_initial(port.number))?;
        (0..depth).try_for_each(|_| made.post_receive())?;
        Ok(made)
    }

    /// Each arrival uses up a receive, which needs no buffer.
    #[inline]
    fn post_receive(&mut self) -> io::Result<()> {
        let (queue_pair, mut request) = (self.objects.queue_pair.as_ptr(), ibv_recv_wr::default());
        // SAFETY: the queue pair is live, and the request is copied.
        check(unsafe { (self.context().post_recv)(queue_pair, &mut request, &mut null_mut()) })
    }

    #[inline]
    fn context(&self) -> &ibv_context {
        // SAFETY: the context is live, and its table of functions never changes.
        unsafe { &*self.objects.adapter.context.as_ptr() }
    }

    fn descriptor(&self) -> RawFd {
        // SAFETY: the channel is live.
        unsafe { (*self.objects.channel.as_ptr()).fd }
    }

    #[cold]
    fn failure(&self, status: u32) -> io::Error {
        // SAFETY: it gives static text for any number.
        let words =
            unsafe { CStr::from_ptr((self.objects.adapter.library.ibv_wc_status_str)(status)) };
        io::Error::other(words.to_string_lossy())
    }
}

impl QueuePair for VerbsQueuePair {
    fn address(&self) -> QueueAddress {
        self.own
    }

    fn connector(&mut self, &peer: &QueueAddress, patience: Duration) -> Connect {
        self.remote = (peer.ring, peer.key);
        let (objects, own, port) = (self.objects.clone(), self.own, self.port);
        Box::new(move |gid| {
            objects.modify(to_receiving(&own, &peer, port, gid.index))?;
            objects.modify(to_sending(&own, patience))
        })
    }

    fn check_device(&self) -> io::Result<()> {
        self.objects.adapter.check_events()
    }

    fn outgoing(&self) -> RawBytes {
        self.objects.outgoing.pages.bytes()
    }

    fn incoming(&self) -> RawBytes {
        self.objects.incoming.pages.bytes()
    }

    fn write(&mut self, range: Range<usize>, immediate: u32) -> io::Result<()> {
        let bytes = self.outgoing().part(range.start, range.len());
        let (addr, length) = (bytes.as_ptr() as u64, bytes.len() as u32);
        let mut source = ibv_sge { addr, length, lkey: self.objects.outgoing.local_key };
        let is_inline = (1..=self.inline_limit).contains(&bytes.len());
        let mut request = ibv_send_wr {
            sg_list: &mut source,
            // Some devices take a length of zero to mean 2 GiB.
            num_sge: (length > 0).into(),
            opcode: IBV_WR_RDMA_WRITE_WITH_IMM,
            // A sleeping rank asks only for solicited completions, so its own writes do not wake it.
            send_flags: IBV_SEND_SIGNALED
                | IBV_SEND_SOLICITED
                | if is_inline { IBV_SEND_INLINE } else { 0 },
            imm_data: immediate.to_be(),
            remote_addr: self.remote.0.wrapping_add(range.start as u64),
            rkey: self.remote.1,
            ..Default::default()
        };
        let post = self.context().post_send;
        // SAFETY: the request is copied, and its bytes stay registered while the queue pair lives.
        check(unsafe { post(self.objects.queue_pair.as_ptr(), &mut request, &mut null_mut()) })
    }

    fn poll(&mut self) -> io::Result<Option<Completion>> {
        let mut done = ibv_wc::default();
        // SAFETY: there is room for one completion.
        match unsafe { (self.context().poll_cq)(self.objects.completions.as_ptr(), 1, &mut done) } {
            0 => Ok(None),
            ..0 => Err(io::Error::other("its completion queue has failed")),
            _ if done.status != IBV_WC_SUCCESS => Err(self.failure(done.status)),
            _ if done.opcode == IBV_WC_RDMA_WRITE => Ok(Some(Completion::Written)),
            _ => {
                self.post_receive()?;
                let (len, immediate) = (done.byte_len as usize, u32::from_be(done.imm_data));
                Ok(Some(Completion::Arrived { len, immediate }))
            }
        }
    }

    fn arm(&mut self, writes_too: bool) -> io::Result<()> {
        if self.armed < Some(writes_too) {
            let request = self.context().req_notify_cq;
            // SAFETY: the queue is live.
            check(unsafe { request(self.objects.completions.as_ptr(), (!writes_too).into()) })?;
            self.armed = Some(writes_too);
        }
        Ok(())
    }

    fn handle_readable(&mut self) {
        let (library, mut queue) = (self.objects.adapter.library, null_mut());
        // SAFETY: the channel is live and does not block, and its events are for our one queue.
        unsafe {
            while (library.ibv_get_cq_event)(
                self.objects.channel.as_ptr(),
                &mut queue,
                &mut null_mut(),
            ) == 0
            {
                (library.ibv_ack_cq_events)(queue, 1);
                self.armed = None;
            }
        }
    }
}

impl Source for VerbsQueuePair {
    fn register(&mut self, registry: &Registry, token: Token, _: Interest) -> io::Result<()> {
        SourceFd(&self.descriptor()).register(registry, token, Interest::READABLE)
    }

    fn reregister(&mut self, registry: &Registry, token: Token, _: Interest) -> io::Result<()> {
        SourceFd(&self.descriptor()).reregister(registry, token, Interest::READABLE)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        SourceFd(&self.descriptor()).deregister(registry)
    }
}
