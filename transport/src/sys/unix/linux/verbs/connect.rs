//! The attributes with which a queue pair becomes ready to receive, and then to send.

use std::ffi::c_int;
use std::time::Duration;

use super::ffi::*;
use crate::sys::rdma::QueueAddress;

/// The most that there can be. Linux's software device takes it to mean "for ever".
const RETRIES: u8 = 7;
/// A lost packet can cost one whole timeout, so that stays at or below 4.096 µs << 24, or 69 s.
const MAX_TIMEOUT: u8 = 24;

/// A state to move to, with the mask of the other attributes that are set.
pub type Transition = (ibv_qp_attr, c_int);

pub fn to_initial(port: u8) -> Transition {
    let attributes = ibv_qp_attr {
        qp_state: IBV_QPS_INIT,
        port_num: port,
        qp_access_flags: IBV_ACCESS_REMOTE_WRITE,
        ..Default::default()
    };
    (attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
}

pub fn to_receiving(own: &QueueAddress, peer: &QueueAddress, port: u8, gid: u8) -> Transition {
    let grh = ibv_global_route {
        dgid: peer.gid.to_be_bytes(),
        sgid_index: gid,
        hop_limit: u8::MAX,
        ..Default::default()
    };
    let attributes = ibv_qp_attr {
        qp_state: IBV_QPS_RTR,
        ah_attr: ibv_ah_attr {
            grh,
            dlid: peer.lid,
            is_global: (own.is_global | peer.is_global) & 1,
            port_num: port,
            ..Default::default()
        },
        path_mtu: own.mtu.min(peer.mtu).into(),
        dest_qp_num: peer.number,
        rq_psn: peer.first_packet,
        max_dest_rd_atomic: 1,
        // 0.64 ms. A peer that keeps to its credit always finds a receive.
        min_rnr_timer: 12,
        ..Default::default()
    };
    let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    (attributes, path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
}

/// It takes the shortest timeout, a power of two of 4.096 µs, with which the last retry comes after
/// `patience`. The wait that follows the last retry sends nothing, and so does not count.
pub fn to_sending(own: &QueueAddress, patience: Duration) -> Transition {
    let last_retry = |timeout: u8| Duration::from_nanos(4096u64 << timeout) * RETRIES.into();
    let attributes = ibv_qp_attr {
        qp_state: IBV_QPS_RTS,
        sq_psn: own.first_packet,
        timeout: (1..MAX_TIMEOUT).find(|&it| last_retry(it) >= patience).unwrap_or(MAX_TIMEOUT),
        retry_cnt: RETRIES,
        rnr_retry: RETRIES,
        max_rd_atomic: 1,
        ..Default::default()
    };
    let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    (attributes, retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Wire;

    #[test]
    fn the_last_retry_comes_after_an_outage_as_long_as_the_peer_timeout() {
        let own = QueueAddress::decode(&[0; 41]).unwrap();
        let last_retry = |patience| {
            let (ibv_qp_attr { timeout, retry_cnt, .. }, _) = to_sending(&own, patience);
            4.096e-6 * 2f64.powi(timeout.into()) * f64::from(retry_cnt)
        };
        for seconds in 1..=480 {
            let ratio = last_retry(Duration::from_secs(seconds)) / seconds as f64;
            assert!((1.0..2.0).contains(&ratio), "{seconds} s: {ratio}");
        }
        assert_eq!(last_retry(Duration::MAX).round(), 481.0);
    }
}
