//! The functions that are left out. They exist so that programs which name them can be loaded.

use super::export::guard;
use super::prelude::*;

/// Brackets after a name list the arguments before its communicator, whose handler gets the error.
macro_rules! unsupported {
    ($($subject:literal { $($name:ident $([$($before:ident),*])?)* })*) => {$($(
        export! {
            #[allow(unused_variables)]
            fn $name($($($before: Address,)* comm: Ref<Comm>)?) -> Result {
                fail!(ERR_UNSUPPORTED_OPERATION, "allfold's MPI library does not offer {}", $subject)
            }
        }
    )*)*};
}

unsupported! {
    "files" {
        File_open[] File_call_errhandler File_close File_create_errhandler File_delete
        File_get_amode File_get_atomicity File_get_byte_offset File_get_errhandler File_get_group
        File_get_info File_get_position File_get_position_shared File_get_size File_get_type_extent
        File_get_view File_iread File_iread_all File_iread_at File_iread_at_all File_iread_shared
        File_iwrite File_iwrite_all File_iwrite_at File_iwrite_at_all File_iwrite_shared
        File_preallocate File_read File_read_all File_read_all_begin File_read_all_end File_read_at
        File_read_at_all File_read_at_all_begin File_read_at_all_end File_read_ordered
        File_read_ordered_begin File_read_ordered_end File_read_shared File_seek File_seek_shared
        File_set_atomicity File_set_errhandler File_set_info File_set_size File_set_view File_sync
        File_write File_write_all File_write_all_begin File_write_all_end File_write_at
        File_write_at_all File_write_at_all_begin File_write_at_all_end File_write_ordered
        File_write_ordered_begin File_write_ordered_end File_write_shared Register_datarep
    }
    "windows" {
        Win_create[base, size, unit, info] Win_allocate[size, unit, info]
        Win_allocate_shared[size, unit, info] Win_create_dynamic[info] Win_attach
        Win_call_errhandler Win_complete Win_create_errhandler Win_create_keyval Win_delete_attr
        Win_detach Win_fence Win_flush Win_flush_all Win_flush_local Win_flush_local_all Win_free
        Win_free_keyval Win_get_attr Win_get_errhandler Win_get_group Win_get_info Win_get_name
        Win_lock Win_lock_all Win_post Win_set_attr Win_set_errhandler Win_set_info Win_set_name
        Win_shared_query Win_start Win_sync Win_test Win_unlock Win_unlock_all Win_wait Put Get
        Accumulate Get_accumulate Fetch_and_op Compare_and_swap Rput Rget Raccumulate
        Rget_accumulate
    }
    "spawning or connecting processes" {
        Comm_spawn[command, arguments, count, info, root]
        Comm_spawn_multiple[count, commands, arguments, counts, infos, root]
        Comm_accept[port, info, root] Comm_connect[port, info, root] Comm_join Open_port Close_port
        Publish_name Unpublish_name Lookup_name
    }
    "inter-communicators" {
        Intercomm_create[] Intercomm_merge[] Comm_remote_size[] Comm_remote_group[]
    }
}

/// MPICH's own additions, which its C++ library needs in order to be loaded at all.
macro_rules! extensions {
    ($($name:literal)*) => {$(
        const _: () = {
            #[unsafe(export_name = $name)]
            extern "C-unwind" fn extension() -> c_int {
                let refuse = || fail!(ERR_UNSUPPORTED_OPERATION, "allfold's MPI library does not offer the C++ bindings");
                guard($name, || None, refuse)
            }
        };
    )*};
}

extensions! {
    "MPII_Keyval_set_proxy" "MPIX_Comm_create_errhandler_x" "MPIX_File_create_errhandler_x"
    "MPIX_Win_create_errhandler_x" "MPIX_Op_create_x"
}
