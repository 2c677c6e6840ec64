//! The Rust types against the headers. The headers are made from those types, but only the two
//! compilers can say that they lay them out alike.

use std::collections::BTreeSet;
use std::mem::offset_of;

use ucx_abi::*;
use ucx_tests::{Library, c_compiler};

use crate::interface::{Aspect, Interface, Unit, every_header};

/// What Rust makes of the types.
#[derive(Default)]
struct Layouts {
    /// The same as assertions in C.
    assertions: String,
    /// Every field, as `type.path`.
    fields: BTreeSet<String>,
}

impl Layouts {
    fn require(&mut self, expression: String, value: usize) {
        self.assertions +=
            &format!("_Static_assert({expression} == {value}, \"differs in Rust\");\n");
    }

    fn whole<T>(&mut self, name: &str) {
        self.require(format!("sizeof({name})"), size_of::<T>());
        self.require(format!("_Alignof({name})"), align_of::<T>());
    }

    fn field<T, F>(&mut self, name: &str, path: &[&str], offset: usize, _: fn(&T) -> &F) {
        let path = path.join(".");
        self.fields.insert(format!("{name}.{path}"));
        // Rust, like `bindgen`, puts an underscore after a name that is one of its keywords.
        let path = path.trim_end_matches('_');
        self.require(format!("offsetof({name}, {path})"), offset);
        self.require(format!("sizeof((({name} *)0)->{path})"), size_of::<F>());
    }
}

macro_rules! layouts {
    ($($name:ident $(: $($($part:ident).+),+)?;)*) => {{
        let mut layouts = Layouts::default();
        $(
            layouts.whole::<$name>(stringify!($name));
            $($(layouts.field(
                stringify!($name),
                &[$(stringify!($part)),+],
                offset_of!($name, $($part).+),
                // SAFETY: the closure only lends its type, and is never called.
                |whole: &$name| unsafe { &whole.$($part).+ },
            );)+)?
        )*
        layouts
    }};
}

#[allow(unsafe_code, unused_unsafe)]
fn layouts() -> Layouts {
    layouts! {
        ucm_event_type_t;
        ucm_mmap_hook_mode_t;
        ucp_atomic_fetch_op_t;
        ucp_atomic_op_t;
        ucp_atomic_post_op_t;
        ucs_config_print_flags_t;
        ucs_status_ptr_t;
        ucs_status_t;
        ucs_list_link_t: prev, next;
        ucs_sys_bus_id_t: domain, bus, slot, function;
        ucs_sys_dev_distance_t: latency, bandwidth;

        ucm_global_config_t: log_level, enable_events, mmap_hook_mode, enable_malloc_hooks,
            enable_malloc_reloc, cuda_hook_modes, enable_dynamic_mmap_thresh, alloc_alignment,
            dlopen_process_rpath, module_unload_prevent_mode, bistro_force_far_jump,
            bistro_grace_duration;
        ucm_event_t: mmap, mmap.result, mmap.address, mmap.size, mmap.prot, mmap.flags,
            mmap.fd, mmap.offset, munmap, munmap.result, munmap.address, munmap.size, mremap,
            mremap.result, mremap.address, mremap.old_size, mremap.new_size, mremap.flags,
            mremap.new_address, shmat, shmat.result, shmat.shmid, shmat.shmaddr, shmat.shmflg,
            shmdt, shmdt.result, shmdt.shmaddr, sbrk, sbrk.result, sbrk.increment, madvise,
            madvise.result, madvise.addr, madvise.length, madvise.advice, brk, brk.result,
            brk.addr, vm_mapped, vm_mapped.address, vm_mapped.size, vm_unmapped,
            vm_unmapped.address, vm_unmapped.size, mem_type, mem_type.address, mem_type.size,
            mem_type.mem_type, mem_type.sys_dev, mem_type.mem_flags;
        ucp_am_handler_param_t: field_mask, id, flags, cb, arg;
        ucp_am_recv_param_t: recv_attr, reply_ep;
        ucp_conn_request_attr_t: field_mask, client_address, client_id;
        ucp_context_attr_t: field_mask, request_size, thread_mode, memory_types, name,
            device_counter_size;
        ucp_datatype_attr_t: field_mask, packed_size, buffer, count;
        ucp_dt_iov_t: buffer, length;
        ucp_dt_local_sgl_t: field_mask, buffers, lengths, memhs, counts, strides;
        ucp_dt_remote_sgl_t: field_mask, remote_addrs, lengths, rkeys;
        ucp_ep_attr_t: field_mask, name, local_sockaddr, remote_sockaddr, transports, user_data;
        ucp_ep_evaluate_perf_attr_t: field_mask, estimated_time;
        ucp_ep_evaluate_perf_param_t: field_mask, message_size;
        ucp_ep_params_t: field_mask, address, err_mode, err_handler, user_data, flags,
            sockaddr, conn_request, name, local_sockaddr;
        ucp_err_handler_t: cb, arg;
        ucp_generic_dt_ops_t: start_pack, start_unpack, packed_size, pack, unpack, finish;
        ucp_lib_attr_t: field_mask, max_thread_level;
        ucp_listener_accept_handler_t: cb, arg;
        ucp_listener_attr_t: field_mask, sockaddr;
        ucp_listener_conn_handler_t: cb, arg;
        ucp_listener_params_t: field_mask, sockaddr, accept_handler, conn_handler;
        ucp_mem_advise_params_t: field_mask, address, length, advice;
        ucp_mem_attr_t: field_mask, address, length, mem_type;
        ucp_mem_map_params_t: field_mask, address, length, flags, prot, memory_type,
            exported_memh_buffer;
        ucp_memh_buffer_release_params_t: field_mask;
        ucp_memh_pack_params_t: field_mask, flags;
        ucp_params_t: field_mask, features, request_size, request_init, request_cleanup,
            tag_sender_mask, mt_workers_shared, estimated_num_eps, estimated_num_ppn, name,
            node_local_id;
        ucp_request_attr_t: field_mask, debug_string, debug_string_size, status, mem_type;
        ucp_request_param_t: op_attr_mask, flags, request, cb, cb.send, cb.recv,
            cb.recv_stream, cb.recv_am, datatype, user_data, reply_buffer, memory_type, recv_info,
            recv_info.length, recv_info.tag_info, memh, remote_datatype, remote, remote_count;
        ucp_rkey_compare_params_t: field_mask;
        ucp_stream_poll_ep_t: ep, user_data, flags, reserved;
        ucp_tag_recv_info_t: sender_tag, length;
        ucp_transport_entry_t: transport_name, device_name;
        ucp_transports_t: entries, num_entries, entry_size;
        ucp_worker_address_attr_t: field_mask, worker_uid;
        ucp_worker_attr_t: field_mask, thread_mode, address_flags, address, address_length,
            max_am_header, name, max_debug_string;
        ucp_worker_params_t: field_mask, thread_mode, cpu_mask, events, user_data, event_fd,
            flags, name, am_alignment, client_id;
        ucs_config_allow_list_t: array, mode;
        ucs_config_names_array_t: names, count, truncated;
        ucs_cpu_set_t: ucs_bits;
        ucs_log_component_config_t: log_level, name, file_filter;
        ucs_sock_addr_t: addr, addrlen;
        ucs_callbackq_elem_t: cb, arg;
        ucs_callbackq_t: fast_elems, priv_;
        ucs_linear_func_t: c, m;
        uct_allocated_memory_t: address, length, method, mem_type, md, memh, sys_device;
        uct_cm_attr_t: field_mask, max_conn_priv;
        uct_cm_ep_client_connect_args_t: field_mask, remote_data, status;
        uct_cm_ep_priv_data_pack_args_t: field_mask, dev_name;
        uct_cm_ep_resolve_args_t: field_mask, dev_name, status;
        uct_cm_ep_server_conn_notify_args_t: field_mask, status;
        uct_cm_listener_conn_request_args_t: field_mask, dev_name, conn_request, remote_data,
            client_address;
        uct_cm_remote_data_t: field_mask, dev_addr, dev_addr_length, conn_priv_data,
            conn_priv_data_length;
        uct_completion_t: func, count, status;
        uct_component_attr_t: field_mask, name, md_resource_count, md_resources, flags;
        uct_ep_connect_params_t: field_mask, private_data, private_data_length;
        uct_ep_params_t: field_mask, iface, user_data, dev_addr, iface_addr, sockaddr,
            sockaddr_cb_flags, sockaddr_pack_cb, cm, conn_request, sockaddr_cb_client,
            sockaddr_cb_server, disconnect_cb, path_index, cm_resolve_cb, private_data,
            private_data_length, local_sockaddr, dev_addr_length, iface_addr_length;
        uct_ep_t: iface;
        uct_iface_attr_t: cap, cap.put, cap.put.max_short, cap.put.max_bcopy, cap.put.min_zcopy,
            cap.put.max_zcopy, cap.put.opt_zcopy_align, cap.put.align_mtu, cap.put.max_iov, cap.get,
            cap.get.max_short, cap.get.max_bcopy, cap.get.min_zcopy, cap.get.max_zcopy,
            cap.get.opt_zcopy_align, cap.get.align_mtu, cap.get.max_iov, cap.am, cap.am.max_short,
            cap.am.max_bcopy, cap.am.min_zcopy, cap.am.max_zcopy, cap.am.opt_zcopy_align,
            cap.am.align_mtu, cap.am.max_hdr, cap.am.max_iov, cap.tag, cap.tag.recv,
            cap.tag.recv.min_recv, cap.tag.recv.max_zcopy, cap.tag.recv.max_iov,
            cap.tag.recv.max_outstanding, cap.tag.eager, cap.tag.eager.max_short,
            cap.tag.eager.max_bcopy, cap.tag.eager.max_zcopy, cap.tag.eager.max_iov, cap.tag.rndv,
            cap.tag.rndv.max_zcopy, cap.tag.rndv.max_hdr, cap.tag.rndv.max_iov, cap.atomic32,
            cap.atomic32.op_flags, cap.atomic32.fop_flags, cap.atomic64, cap.atomic64.op_flags,
            cap.atomic64.fop_flags, cap.flags, cap.event_flags, device_addr_len, iface_addr_len,
            ep_addr_len, max_conn_priv, listen_sockaddr, overhead, bandwidth, latency, priority,
            max_num_eps, dev_num_paths, ctl_device;
        uct_iface_ops_t: ep_put_short, ep_put_bcopy, ep_put_zcopy, ep_get_short, ep_get_bcopy,
            ep_get_zcopy, ep_am_short, ep_am_short_iov, ep_am_bcopy, ep_am_zcopy, ep_atomic_cswap64,
            ep_atomic_cswap32, ep_atomic32_post, ep_atomic64_post, ep_atomic32_fetch,
            ep_atomic64_fetch, ep_tag_eager_short, ep_tag_eager_bcopy, ep_tag_eager_zcopy,
            ep_tag_rndv_zcopy, ep_tag_rndv_cancel, ep_tag_rndv_request, iface_tag_recv_zcopy,
            iface_tag_recv_cancel, ep_pending_add, ep_pending_purge, ep_flush, ep_fence, ep_check,
            ep_create, ep_connect, ep_disconnect, cm_ep_conn_notify, ep_destroy, ep_get_address,
            ep_connect_to_ep, iface_accept, iface_reject, iface_flush, iface_fence,
            iface_progress_enable, iface_progress_disable, iface_progress, iface_event_fd_get,
            iface_event_arm, iface_close, iface_query, iface_get_device_address, iface_get_address,
            iface_is_reachable;
        uct_iface_params_t: field_mask, cpu_mask, open_mode, mode, mode.device, mode.device.tl_name,
            mode.device.dev_name, mode.sockaddr, mode.sockaddr.listen_sockaddr,
            mode.sockaddr.conn_request_arg, mode.sockaddr.conn_request_cb, mode.sockaddr.cb_flags,
            mode.stub, mode.stub.status, stats_root, rx_headroom, err_handler_arg, err_handler,
            err_handler_flags, eager_arg, eager_cb, rndv_arg, rndv_cb, async_event_arg,
            async_event_cb, keepalive_interval, am_alignment, am_align_offset, features;
        uct_iface_t: ops;
        uct_iov_t: buffer, length, memh, stride, count;
        uct_listener_attr_t: field_mask, sockaddr;
        uct_listener_params_t: field_mask, backlog, conn_request_cb, user_data;
        uct_listener_t: cm;
        uct_md_attr_t: cap, cap.max_alloc, cap.max_reg, cap.flags, cap.reg_mem_types,
            cap.detect_mem_types, cap.alloc_mem_types, cap.access_mem_types, reg_cost,
            component_name, rkey_packed_size, local_cpus;
        uct_md_mem_attr_t: field_mask, mem_type, sys_dev, base_address, alloc_length, dmabuf_fd,
            dmabuf_offset;
        uct_md_resource_desc_t: md_name;
        uct_mem_alloc_params_t: field_mask, flags, address, mem_type, mds, mds.mds, mds.count, name,
            sys_device;
        uct_pending_req_t: func, priv_;
        uct_ppn_bandwidth_t: dedicated, shared;
        uct_recv_desc_t: cb;
        uct_rkey_bundle_t: rkey, handle, type_;
        uct_tag_context_t: tag_consumed_cb, completed_cb, rndv_cb, priv_;
        uct_tl_resource_desc_t: tl_name, dev_name, dev_type, sys_device;
        uct_worker_t: progress_q;
    }
}

/// Of the utilities' headers.
#[allow(unsafe_code, unused_unsafe)]
fn layouts_of_utilities() -> Layouts {
    layouts! {
        ucs_class_t: name, size, superclass, init, cleanup;
        ucs_config_array_t: elem_size, parser;
        ucs_config_field_t: name, dfl_value, doc, offset, parser;
        ucs_config_global_list_entry_t: name, prefix, table, size, list, flags;
        ucs_config_parser_t: read, write, clone, release, help, doc, arg;
        ucs_global_opts_t: log_component, log_print_enable;
        ucs_mpool_data_t: elem_size, quota, chunks, ops, name;
        ucs_mpool_ops_t: chunk_alloc, chunk_release, obj_init, obj_cleanup, obj_str;
        ucs_mpool_params_t: priv_size, elem_size, align_offset, alignment, malloc_safe,
            elems_per_chunk, max_chunk_size, max_elems, grow_factor, ops, name;
        ucs_config_bw_spec_t: name, bw;
        ucs_config_key_field_t: name, doc, offset;
        ucs_config_key_value_param_t: parser, keys;
        ucs_memory_info_t: type_, sys_dev, base_address, alloc_length, mem_flags;
        ucs_memtype_cache_t: pgtable;
        ucs_mpool_set_t: bitmap, map, data;
        ucs_range_spec_t: first, last;
        ucs_rcache_config_t: event_prio, overhead, max_regions, max_size, max_unreleased,
            purge_on_fork;
        ucs_rcache_ops_t: mem_reg, mem_dereg, merge, dump_region;
        ucs_rcache_params_t: region_struct_size, ucm_events, ucm_event_priority, ops, context,
            flags, max_regions, max_size, max_unreleased;
        ucs_rcache_region_t: super_, alignment, refcount, status, prot, flags, priv_;
        ucs_mpool_t: freelist, data;
        ucs_pgt_region_t: start, end;
        ucs_pgtable_t: root, num_regions;
        ucs_recursive_spinlock_t: super_, count, owner;
        ucs_string_buffer_t: buffer, length;
        ucs_string_set_t: size, keys;
    }
}

#[test]
fn rust_and_c_lay_the_types_out_alike() {
    let source = every_header() + &layouts().assertions + &layouts_of_utilities().assertions;
    let options = ["-std=gnu11", "-fsyntax-only"];
    Unit::new(&Library::ours().include()).compile(c_compiler().args(options), &source);
}

#[test]
fn every_field_is_compared() {
    let Some(ours) = Interface::ours() else {
        return;
    };
    let listed = layouts().fields;
    let fields = ours.subjects(Aspect::Field);
    let missing: Vec<_> = fields.filter(|field| !listed.contains(*field)).collect();
    assert!(missing.is_empty(), "add these to `layouts`: {missing:#?}");
}
