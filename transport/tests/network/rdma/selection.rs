//! Which device, port and GID a rank takes.

use std::sync::Arc;

use allfold_transport::connect::{Rdma, RdmaSelector};
use allfold_transport::sys::rdma::Fabric::{InfiniBand, RoceV1, RoceV2Ipv4, RoceV2Ipv6};
use allfold_transport::sys::rdma::{Adapter, Port};

use super::model::{ModelAdapter, Network, port};

/// A port's table as a ConnectX card fills it.
fn roce(number: u8, ip: &str) -> Port {
    let mapped = &format!("::ffff:{ip}");
    let link_local = [(RoceV1, "fe80::1"), (RoceV2Ipv6, "fe80::1")];
    let global =
        [(RoceV1, &mapped[..]), (RoceV2Ipv4, mapped), (RoceV1, "fd00::7"), (RoceV2Ipv6, "fd00::7")];
    port(number, &[&link_local[..], &global].concat())
}

fn down(port: Port) -> Port {
    Port { is_active: false, ..port }
}

/// The route or the error, for a rank at `local`.
fn choice(devices: &[(&'static str, Vec<Port>)], setting: &str, local: &str) -> String {
    let adapter = |(name, ports): &(&'static str, Vec<Port>)| -> Arc<dyn Adapter> {
        Arc::new(ModelAdapter {
            name,
            ports: Arc::new(ports.clone().into()),
            ..Network::new().adapter()
        })
    };
    let selector = RdmaSelector::parse(setting).unwrap();
    let rdma = Rdma::among(devices.iter().map(adapter).collect(), selector);
    rdma.check(local.parse().ok()).unwrap_or_else(|error| error.to_string())
}

#[test]
fn the_default_is_the_v2_gid_of_the_ranks_address_on_an_active_port() {
    let mut devices = vec![
        ("mlx5_0", vec![down(roce(1, "10.0.0.7")), roce(2, "10.1.0.7")]),
        ("mlx5_1", vec![roce(1, "10.2.0.7")]),
    ];
    for (setting, local, route) in [
        ("auto", "10.2.0.7", "mlx5_1:1:3 (RoCE v2 over IPv4, GID 10.2.0.7)"),
        ("auto", "::ffff:10.2.0.7", "mlx5_1:1:3 "),
        ("auto", "fd00::7", "mlx5_0:2:5 (RoCE v2 over IPv6, GID fd00::7)"),
        ("auto", "10.0.0.7", "mlx5_0:2:3 "),
        ("auto", "192.168.0.7", "mlx5_0:2:3 "),
        ("auto", "unknown", "mlx5_0:2:3 "),
        ("mlx5_0", "10.2.0.7", "mlx5_0:2:3 "),
        (" MLX5_1 / 1 ", "10.1.0.7", "mlx5_1:1:3 "),
        ("mlx5_1:1:2", "10.2.0.7", "mlx5_1:1:2 (RoCE v1, "),
    ] {
        let chosen = choice(&devices, setting, local);
        assert!(chosen.starts_with(route), "{setting} at {local}: {chosen}");
    }
    devices.push(("mlx5_2", vec![port(1, &[(InfiniBand, "fe80::2")])]));
    assert_eq!(choice(&devices, "auto", "10.2.0.7"), "mlx5_2:1:0 (InfiniBand, GID fe80::2)");
}

#[test]
fn with_no_route_the_error_says_what_there_is_and_what_to_do() {
    let devices = [("mlx5_0", vec![down(roce(1, "10.0.0.7")), roce(2, "10.1.0.7"), port(3, &[])])];
    assert!(choice(&[], "auto", "").contains("no InfiniBand or RoCE device"));
    for (setting, words) in [
        ("mlx4_0", "ports, which are mlx5_0:1, mlx5_0:2, mlx5_0:3"),
        ("mlx5_0:4", "ports, which are mlx5_0:1, mlx5_0:2, mlx5_0:3"),
        ("mlx5_0:1", "the port is down: mlx5_0:1. Check the cable"),
        ("mlx5_0:3", "no GID on mlx5_0:3: give its interface an IP address"),
        ("mlx5_0:2:9", "GIDs, which are mlx5_0:2:0 (RoCE v1, GID fe80::1), mlx5_0:2:1 "),
    ] {
        let error = choice(&devices, setting, "10.0.0.7");
        assert!(error.contains(words), "{setting}: {error}");
    }
}

#[test]
fn lists_and_other_slips_are_refused() {
    for text in
        ["", ":1", "a:", "a:0", "a:one", "a:1:256", "a:1:2:3", "a,b", "a:1,b:1", "^a", "a b"]
    {
        assert_eq!(RdmaSelector::parse(text), None, "{text:?}");
    }
}
