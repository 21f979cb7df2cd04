//! The part of `infiniband/verbs.h` that we use, under its own names. A struct that only libibverbs
//! allocates ends at the last field that we read. `tests/network/rdma/header.rs` checks all of it.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

pub const IBV_TRANSPORT_IB: c_int = 0;
pub const IBV_PORT_ACTIVE: u32 = 4;
pub const IBV_LINK_LAYER_ETHERNET: u8 = 2;
pub const IBV_QPF_GRH_REQUIRED: u8 = 1;
pub const IBV_GID_TYPE_IB: u32 = 0;
pub const IBV_GID_TYPE_ROCE_V1: u32 = 1;
pub const IBV_ACCESS_LOCAL_WRITE: u32 = 1;
pub const IBV_ACCESS_REMOTE_WRITE: u32 = 2;
pub const IBV_QPT_RC: u32 = 2;
pub const IBV_QPS_INIT: u32 = 1;
pub const IBV_QPS_RTR: u32 = 2;
pub const IBV_QPS_RTS: u32 = 3;
pub const IBV_WR_RDMA_WRITE_WITH_IMM: u32 = 1;
pub const IBV_SEND_SIGNALED: u32 = 2;
pub const IBV_SEND_SOLICITED: u32 = 4;
pub const IBV_SEND_INLINE: u32 = 8;
pub const IBV_WC_SUCCESS: u32 = 0;
pub const IBV_WC_RDMA_WRITE: u32 = 1;
pub const IBV_EVENT_CQ_ERR: u32 = 0;
pub const IBV_EVENT_DEVICE_FATAL: u32 = 8;

pub const IBV_QP_STATE: c_int = 1 << 0;
pub const IBV_QP_ACCESS_FLAGS: c_int = 1 << 3;
pub const IBV_QP_PKEY_INDEX: c_int = 1 << 4;
pub const IBV_QP_PORT: c_int = 1 << 5;
pub const IBV_QP_AV: c_int = 1 << 7;
pub const IBV_QP_PATH_MTU: c_int = 1 << 8;
pub const IBV_QP_TIMEOUT: c_int = 1 << 9;
pub const IBV_QP_RETRY_CNT: c_int = 1 << 10;
pub const IBV_QP_RNR_RETRY: c_int = 1 << 11;
pub const IBV_QP_RQ_PSN: c_int = 1 << 12;
pub const IBV_QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
pub const IBV_QP_MIN_RNR_TIMER: c_int = 1 << 15;
pub const IBV_QP_SQ_PSN: c_int = 1 << 16;
pub const IBV_QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
pub const IBV_QP_DEST_QPN: c_int = 1 << 20;

#[repr(C)]
pub struct ibv_pd([u8; 0]);

#[repr(C)]
pub struct ibv_cq([u8; 0]);

#[repr(C)]
pub struct ibv_device {
    _ops: [usize; 2],
    _node_type: c_int,
    pub transport_type: c_int,
    pub name: [c_char; 64],
}

/// The header's inline functions call through these slots, and so have no symbols.
#[repr(C)]
pub struct ibv_context {
    _before: [usize; 12],
    pub poll_cq: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    pub req_notify_cq: unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int,
    _between: [usize; 12],
    pub post_send: Post<ibv_send_wr>,
    pub post_recv: Post<ibv_recv_wr>,
    _after: [usize; 5],
    _cmd_fd: c_int,
    pub async_fd: c_int,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_async_event {
    _element: usize,
    pub event_type: u32,
}

pub type Post<W> = unsafe extern "C" fn(*mut ibv_qp, *mut W, *mut *mut W) -> c_int;

#[repr(C)]
pub struct ibv_comp_channel {
    _context: usize,
    pub fd: c_int,
}

#[repr(C)]
pub struct ibv_mr {
    _before: [usize; 4],
    _handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C)]
pub struct ibv_qp {
    _before: [usize; 6],
    _handle: u32,
    pub qp_num: u32,
}

/// The header's struct grows, but the library's `ibv_query_port` fills only this much.
#[repr(C)]
#[derive(Default)]
pub struct _compat_ibv_port_attr {
    pub state: u32,
    _max_mtu: u32,
    pub active_mtu: u32,
    _tables: [u16; 11],
    pub lid: u16,
    _link: [u8; 10],
    pub link_layer: u8,
    pub flags: u8,
    _spare: u32,
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct ibv_gid_entry {
    pub gid: [u8; 16],
    pub gid_index: u32,
    pub port_num: u32,
    pub gid_type: u32,
    _ndev_ifindex: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_qp_cap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_qp_init_attr {
    pub qp_context: *mut c_void,
    pub send_cq: *mut ibv_cq,
    pub recv_cq: *mut ibv_cq,
    pub srq: *mut c_void,
    pub cap: ibv_qp_cap,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
}

#[repr(C, align(8))]
#[derive(Default)]
pub struct ibv_global_route {
    pub dgid: [u8; 16],
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_ah_attr {
    pub grh: ibv_global_route,
    pub dlid: u16,
    pub sl: u8,
    pub src_path_bits: u8,
    pub static_rate: u8,
    pub is_global: u8,
    pub port_num: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_qp_attr {
    pub qp_state: u32,
    pub cur_qp_state: u32,
    pub path_mtu: u32,
    pub path_mig_state: u32,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: u32,
    pub cap: ibv_qp_cap,
    pub ah_attr: ibv_ah_attr,
    pub alt_ah_attr: ibv_ah_attr,
    pub pkey_index: u16,
    pub alt_pkey_index: u16,
    pub en_sqd_async_notify: u8,
    pub sq_draining: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub alt_port_num: u8,
    pub alt_timeout: u8,
    pub rate_limit: u32,
}

#[repr(C)]
pub struct ibv_sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_send_wr {
    pub wr_id: u64,
    pub next: *mut Self,
    pub sg_list: *mut ibv_sge,
    pub num_sge: c_int,
    pub opcode: u32,
    pub send_flags: u32,
    /// Big-endian.
    pub imm_data: u32,
    pub remote_addr: u64,
    pub rkey: u32,
    pub other_kinds: [u32; 19],
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_recv_wr {
    pub wr_id: u64,
    pub next: *mut Self,
    pub sg_list: *mut ibv_sge,
    pub num_sge: c_int,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_wc {
    _wr_id: u64,
    pub status: u32,
    pub opcode: u32,
    _vendor_err: u32,
    pub byte_len: u32,
    /// Big-endian.
    pub imm_data: u32,
    _rest: [u32; 5],
}

/// Passes the library's functions to a macro.
macro_rules! with_functions {
    ($then:ident) => {
        $then! {
            ibv_fork_init() -> c_int;
            ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
            ibv_free_device_list(*mut *mut ibv_device) -> ();
            ibv_open_device(*mut ibv_device) -> *mut ibv_context;
            ibv_close_device(*mut ibv_context) -> c_int;
            ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
            ibv_ack_async_event(*mut ibv_async_event) -> ();
            ibv_query_port(*mut ibv_context, u8, *mut _compat_ibv_port_attr) -> c_int;
            _ibv_query_gid_table(*mut ibv_context, *mut ibv_gid_entry, usize, u32, usize) -> isize;
            ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
            ibv_dealloc_pd(*mut ibv_pd) -> c_int;
            ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
            ibv_dereg_mr(*mut ibv_mr) -> c_int;
            ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
            ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
            ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
            ibv_destroy_cq(*mut ibv_cq) -> c_int;
            ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
            ibv_ack_cq_events(*mut ibv_cq, u32) -> ();
            ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
            ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
            ibv_destroy_qp(*mut ibv_qp) -> c_int;
            ibv_wc_status_str(u32) -> *const c_char;
        }
    };
}
pub(super) use with_functions;
