//! Has a C compiler compare our declarations with `infiniband/verbs.h`.

#[path = "../../../src/sys/unix/linux/verbs/ffi.rs"]
mod ffi;

use std::ffi::{c_char, c_int, c_void};
use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use self::ffi::*;

/// How C spells a Rust type.
fn c_type(rust: &str) -> String {
    let scalars = [
        (std::any::type_name::<c_char>(), "char"),
        (std::any::type_name::<c_int>(), "int"),
        (std::any::type_name::<c_void>(), "void"),
        ("()", "void"),
        ("u32", "uint32_t"),
        ("usize", "size_t"),
        ("isize", "ssize_t"),
    ];
    match (rust.strip_prefix("*mut "), rust.strip_prefix("*const ")) {
        (Some(target), _) => format!("{} *", c_type(target)),
        (_, Some(target)) => format!("const {} *", c_type(target)),
        _ if rust == "u8" => "uint8_t".to_owned(),
        _ => match scalars.iter().find(|(name, _)| *name == rust) {
            Some((_, c)) => (*c).to_owned(),
            None => format!("struct {}", rust.rsplit("::").next().unwrap()),
        },
    }
}

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        [$({
            let arguments: &[String] = &[$(c_type(std::any::type_name::<$argument>())),*];
            let arguments = if arguments.is_empty() { "void".to_owned() } else { arguments.join(", ") };
            let (name, result) = (stringify!($name), c_type(std::any::type_name::<$result>()));
            format!("__builtin_types_compatible_p(__typeof__(&{name}), {result} (*)({arguments}))")
        }),*]
    };
}

macro_rules! constants {
    ($($name:ident)*) => { [$(format!("{} == {}", stringify!($name), $name)),*] };
}

macro_rules! sizes {
    ($($name:ident)*) => {
        [$(format!("sizeof(struct {}) == {}", stringify!($name), size_of::<$name>())),*]
    };
}

/// A field in brackets has that path in C, and a struct in brackets that name.
macro_rules! fields {
    ($($name:ident $([$c_name:literal])? { $($field:ident $([$path:literal])?)* })*) => {
        [$({
            let name = [$($c_name,)? stringify!($name)][0];
            vec![$({
                let path = [$($path,)? stringify!($field)][0];
                let (offset, size) = (offset_of!($name, $field), size_of_field(|it: &$name| &it.$field));
                format!("offsetof(struct {name}, {path}) == {offset} && sizeof(((struct {name} *)0)->{path}) == {size}")
            }),*]
        }),*].concat()
    };
}

#[test]
#[ignore = "needs a C compiler and libibverbs-dev"]
fn our_declarations_are_the_headers() {
    let constants = constants! {
        IBV_TRANSPORT_IB IBV_PORT_ACTIVE IBV_LINK_LAYER_ETHERNET IBV_QPF_GRH_REQUIRED IBV_GID_TYPE_IB
        IBV_GID_TYPE_ROCE_V1 IBV_ACCESS_LOCAL_WRITE IBV_ACCESS_REMOTE_WRITE IBV_QPT_RC IBV_QPS_INIT
        IBV_QPS_RTR IBV_QPS_RTS IBV_WR_RDMA_WRITE_WITH_IMM IBV_SEND_SIGNALED IBV_SEND_SOLICITED
        IBV_SEND_INLINE IBV_WC_SUCCESS IBV_WC_RDMA_WRITE IBV_QP_STATE IBV_QP_ACCESS_FLAGS
        IBV_QP_PKEY_INDEX IBV_QP_PORT IBV_QP_AV IBV_QP_PATH_MTU IBV_QP_TIMEOUT IBV_QP_RETRY_CNT
        IBV_QP_RNR_RETRY IBV_QP_RQ_PSN IBV_QP_MAX_QP_RD_ATOMIC IBV_QP_MIN_RNR_TIMER IBV_QP_SQ_PSN
        IBV_QP_MAX_DEST_RD_ATOMIC IBV_QP_DEST_QPN IBV_EVENT_CQ_ERR IBV_EVENT_DEVICE_FATAL
    };
    let sizes = sizes! {
        ibv_gid_entry ibv_qp_cap ibv_qp_init_attr ibv_global_route ibv_ah_attr ibv_qp_attr ibv_sge
        ibv_send_wr ibv_recv_wr ibv_wc ibv_async_event
    };
    let fields = fields! {
        ibv_device { transport_type name }
        ibv_context {
            poll_cq["ops.poll_cq"] req_notify_cq["ops.req_notify_cq"] post_send["ops.post_send"]
            post_recv["ops.post_recv"] async_fd
        }
        ibv_async_event { event_type }
        ibv_comp_channel { fd }
        ibv_mr { lkey rkey }
        ibv_qp { qp_num }
        _compat_ibv_port_attr["ibv_port_attr"] { state active_mtu lid link_layer flags }
        ibv_gid_entry { gid gid_index port_num gid_type }
        ibv_qp_cap { max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data }
        ibv_qp_init_attr { qp_context send_cq recv_cq srq cap qp_type sq_sig_all }
        ibv_global_route { dgid flow_label sgid_index hop_limit traffic_class }
        ibv_ah_attr { grh dlid sl src_path_bits static_rate is_global port_num }
        ibv_qp_attr {
            qp_state cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num qp_access_flags
            cap ah_attr alt_ah_attr pkey_index alt_pkey_index en_sqd_async_notify sq_draining
            max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry
            alt_port_num alt_timeout rate_limit
        }
        ibv_sge { addr length lkey }
        ibv_send_wr {
            wr_id next sg_list num_sge opcode send_flags imm_data remote_addr["wr.rdma.remote_addr"]
            rkey["wr.rdma.rkey"]
        }
        ibv_recv_wr { wr_id next sg_list num_sge }
        ibv_wc { status opcode byte_len imm_data }
    };
    let functions = with_functions!(functions);
    let claims = [&constants[..], &sizes, &fields, &functions].concat();
    let assertions = claims.iter().map(|claim| format!("_Static_assert({claim}, {claim:?});\n"));
    let source = format!("#include <infiniband/verbs.h>\n{}", assertions.collect::<String>());
    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
