//! Which device, port and GID a link uses.

use std::fmt;
use std::net::IpAddr;

use crate::sys::rdma::{Fabric, Gid, Port};

/// A user's choice, such as `mlx5_0`, `mlx5_0:1` or `mlx5_0:1:3`. The default leaves all open.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RdmaSelector {
    device: Option<String>,
    port: Option<u8>,
    gid: Option<u8>,
}

/// One way out of this host.
#[derive(Debug, Clone, Copy)]
pub struct Route<'a> {
    pub device: &'a str,
    pub port: &'a Port,
    pub gid: &'a Gid,
}

impl fmt::Display for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, port, gid: Gid { index, address, fabric } } = self;
        write!(f, "{device}:{}:{index} ({fabric}, GID {})", port.number, address.to_canonical())
    }
}

impl Route<'_> {
    /// Lower is better. A host with InfiniBand often has RoCE on its Ethernet too, by accident.
    fn rank(&self, local: Option<IpAddr>) -> impl Ord + use<> {
        let Gid { address, fabric, .. } = *self.gid;
        if fabric == Fabric::InfiniBand {
            return [false; 5];
        }
        let is_local = Some(address.to_canonical()) == local.map(|ip| ip.to_canonical());
        let is_link_local = match address.to_canonical() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        [true, fabric == Fabric::RoceV1, !is_local, is_link_local, fabric != Fabric::RoceV2Ipv4]
    }
}

impl RdmaSelector {
    /// What [`parse`](Self::parse) accepts.
    pub const SYNTAX: &str =
        "one device, with an optional port and GID index, such as mlx5_0, mlx5_0:1 or mlx5_0:1:3";

    /// Reads a choice. It also takes `mlx5_0/1`, which is how `rdma link` prints a port.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split([':', '/']).map(str::trim);
        let is_name = |name: &&str| !name.is_empty() && !name.contains([',', ' ', '^', '=']);
        let device = parts.next().filter(is_name)?.to_lowercase();
        let mut number = || parts.next().map(str::parse).transpose().ok();
        let (port, gid) = (number()?, number()?);
        let selector = Self { device: Some(device).filter(|name| name != "auto"), port, gid };
        (parts.next().is_none() && port != Some(0)).then_some(selector)
    }

    /// The best route among `devices` for a rank at the address `local`, or what to do about none.
    pub(super) fn choose<'a>(
        &self,
        devices: &'a [(String, Vec<Port>)],
        local: Option<IpAddr>,
    ) -> Result<Route<'a>, String> {
        let all: Vec<_> = (devices.iter())
            .flat_map(|(device, ports)| ports.iter().map(move |port| (&device[..], port)))
            .collect();
        let is_named = |&(device, port): &(&str, &Port)| {
            self.device.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(device))
                && self.port.is_none_or(|number| number == port.number)
        };
        let named: Vec<_> = all.iter().copied().filter(is_named).collect();
        let active: Vec<_> = named.iter().copied().filter(|(_, port)| port.is_active).collect();
        let routes: Vec<_> = (active.iter())
            .flat_map(|&(device, port)| {
                port.gids.iter().map(move |gid| Route { device, port, gid })
            })
            .collect();
        let wanted = routes.iter().filter(|it| self.gid.is_none_or(|index| index == it.gid.index));
        if let Some(best) = wanted.min_by_key(|route| route.rank(local)) {
            return Ok(*best);
        }
        let names = |ports: &[(&str, &Port)]| {
            list(ports.iter().map(|(device, port)| format!("{device}:{}", port.number)))
        };
        Err(if all.is_empty() {
            "this host has no InfiniBand or RoCE device that libibverbs can use. `ibv_devices` should \
             list one: load its driver, install ibverbs-providers, and give a container \
             /dev/infiniband. Or unset ALLFOLD_TRANSPORT to use TCP"
                .to_owned()
        } else if named.is_empty() {
            format!(
                "ALLFOLD_RDMA_DEVICE names none of this host's ports, which are {}",
                names(&all)
            )
        } else if active.is_empty() {
            port_is_down(&names(&named)) + ". ALLFOLD_RDMA_DEVICE chooses another port"
        } else if routes.is_empty() {
            format!("there is no GID on {}: give its interface an IP address", names(&active))
        } else {
            let routes = list(routes.iter().map(Route::to_string));
            format!("ALLFOLD_RDMA_DEVICE names none of the port's GIDs, which are {routes}")
        })
    }
}

pub fn port_is_down(ports: &str) -> String {
    format!(
        "the port is down: {ports}. Check the cable, and that the interface is up (RoCE) or a subnet \
         manager runs (InfiniBand)"
    )
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
