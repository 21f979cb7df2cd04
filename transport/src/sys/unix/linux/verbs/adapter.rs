//! Opens devices, and asks them about their ports.

use std::ffi::CStr;
use std::io::{self, ErrorKind};
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::ffi::*;
use super::library::{Library, Owned, check, stop_blocking};
use super::memory::explain_limit;
use super::queue_pair::VerbsQueuePair;
use crate::sys::rdma::{Adapter, Fabric, Gid, Port, QueuePair};

/// The most GIDs in use on one device. The kernel takes a table of at most 64 KiB.
const MAX_GIDS: usize = 2047;

pub struct VerbsAdapter {
    pub library: &'static Library,
    pub context: Owned<ibv_context>,
    name: String,
    has_failed: AtomicBool,
}

/// Leaves out the devices that cannot be opened, unless that is all of them.
pub fn open_adapters() -> io::Result<Vec<Arc<dyn Adapter>>> {
    let library = Library::load()?;
    let (mut adapters, mut refusal, mut count) = (Vec::<Arc<dyn Adapter>>::new(), None, 0);
    // SAFETY: the list has `count` devices, and an open device outlives it.
    unsafe {
        let list = (library.ibv_get_device_list)(&mut count);
        if list.is_null() {
            // A kernel without RDMA has no list. Any other cause deserves its own words.
            let error = io::Error::last_os_error();
            return if error.kind() == ErrorKind::Unsupported { Ok(adapters) } else { Err(error) };
        }
        let devices = std::slice::from_raw_parts(list, count as usize).iter();
        // iWARP and Amazon's EFA cannot connect queue pairs as InfiniBand and RoCE do.
        for &device in devices.filter(|&&device| (*device).transport_type == IBV_TRANSPORT_IB) {
            let name = CStr::from_ptr((*device).name.as_ptr()).to_string_lossy().into_owned();
            let opened = Owned::new((library.ibv_open_device)(device), library.ibv_close_device)
                .and_then(|context| stop_blocking((*context.as_ptr()).async_fd).map(|()| context));
            match opened {
                Ok(context) => {
                    let has_failed = AtomicBool::new(false);
                    adapters.push(Arc::new(VerbsAdapter { library, context, name, has_failed }));
                }
                Err(error) => {
                    let why = format!(
                        "cannot open {name}: {}. Check this user's access to /dev/infiniband, and \
                         `ulimit -l`",
                        crate::sys::explain(&error)
                    );
                    refusal = Some(io::Error::new(error.kind(), why));
                }
            }
        }
        (library.ibv_free_device_list)(list);
    }
    // The first of equal devices is the default, so their order must be the same on every host.
    adapters.sort_by(|a, b| a.name().cmp(b.name()));
    refusal.filter(|_| adapters.is_empty()).map_or(Ok(adapters), Err)
}

impl VerbsAdapter {
    /// Reads the device's events, and fails from the first one on that no completion would show.
    pub fn check_events(&self) -> io::Result<()> {
        let (library, mut event) = (self.library, ibv_async_event::default());
        // SAFETY: the context is live and does not block, and each event is acknowledged once.
        unsafe {
            while (library.ibv_get_async_event)(self.context.as_ptr(), &mut event) == 0 {
                let is_fatal =
                    matches!(event.event_type, IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR);
                self.has_failed.fetch_or(is_fatal, Relaxed);
                (library.ibv_ack_async_event)(&mut event);
            }
        }
        match self.has_failed.load(Relaxed) {
            true => Err(io::Error::other("the device has failed or been removed (see `dmesg`)")),
            false => Ok(()),
        }
    }

    fn gid_table(&self) -> io::Result<Vec<ibv_gid_entry>> {
        let mut table = vec![ibv_gid_entry::default(); MAX_GIDS];
        let (query, size) = (self.library._ibv_query_gid_table, size_of::<ibv_gid_entry>());
        // SAFETY: the table has room for that many entries of that size.
        let count = unsafe { query(self.context.as_ptr(), table.as_mut_ptr(), MAX_GIDS, 0, size) };
        let failure = |_| io::Error::from_raw_os_error(-count as i32);
        table.truncate(count.try_into().map_err(failure)?);
        Ok(table)
    }

    fn port(&self, number: u8, table: &[ibv_gid_entry]) -> io::Result<Port> {
        let mut port = _compat_ibv_port_attr::default();
        // SAFETY: `port` is writable.
        check(unsafe { (self.library.ibv_query_port)(self.context.as_ptr(), number, &mut port) })?;
        Ok(Port {
            number,
            is_active: port.state == IBV_PORT_ACTIVE,
            lid: port.lid,
            mtu: port.active_mtu as u8,
            is_global: port.link_layer == IBV_LINK_LAYER_ETHERNET
                || port.flags & IBV_QPF_GRH_REQUIRED != 0,
            gids: table.iter().filter(|it| it.port_num == number.into()).filter_map(gid).collect(),
        })
    }
}

/// `None` if its index is too high for a queue pair to name.
fn gid(entry: &ibv_gid_entry) -> Option<Gid> {
    let address = Ipv6Addr::from(entry.gid);
    let fabric = match entry.gid_type {
        IBV_GID_TYPE_IB => Fabric::InfiniBand,
        IBV_GID_TYPE_ROCE_V1 => Fabric::RoceV1,
        _ if address.to_canonical().is_ipv4() => Fabric::RoceV2Ipv4,
        _ => Fabric::RoceV2Ipv6,
    };
    Some(Gid { index: entry.gid_index.try_into().ok()?, address, fabric })
}

impl Adapter for VerbsAdapter {
    fn name(&self) -> &str {
        &self.name
    }

    fn ports(&self) -> io::Result<Vec<Port>> {
        let table = self.gid_table()?;
        // The first number that is refused is past the last port.
        Ok((1..=u8::MAX).map_while(|number| self.port(number, &table).ok()).collect())
    }

    fn queue_pair(
        self: Arc<Self>,
        port: &Port,
        gid: &Gid,
        ring_len: usize,
        depth: usize,
    ) -> io::Result<Box<dyn QueuePair>> {
        self.check_events()?;
        let made = VerbsQueuePair::new(self, port, gid, ring_len, depth as u32);
        Ok(Box::new(made.map_err(|error| explain_limit(error, 2 * ring_len))?))
    }
}
