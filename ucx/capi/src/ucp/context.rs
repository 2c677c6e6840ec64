//! The library and its contexts.

use std::ffi::{CStr, c_char, c_uint};

use libc::FILE;
use ucx_abi::*;
use ucx_ucp::{Context, ContextParams, Features, Request, RequestLayout};

use super::config::read_config;
use crate::convert::{
    answer, borrow, field, fixed_name, into_handle, reclaim, required, store, string,
};
use crate::print::print_to;
use crate::result::{quietly, status};

const API_LEVEL: &CStr = c"1.22.0";

/// Reports the level of the UCX API that this library implements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_version(
    major_version: *mut c_uint,
    minor_version: *mut c_uint,
    release_number: *mut c_uint,
) {
    unsafe {
        store(major_version, UCP_API_MAJOR);
        store(minor_version, UCP_API_MINOR);
        store(release_number, UCP_API_RELEASE);
    }
}

/// The same level as static text.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_get_version_string() -> *const c_char {
    API_LEVEL.as_ptr()
}

/// Fills the fields that `attr->field_mask` selects. Every build supports every thread mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_lib_query(attr: *mut ucp_lib_attr_t) -> ucs_status_t {
    status(|| unsafe {
        required(attr)?;
        answer!(attr.max_thread_level if UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL => UCS_THREAD_MODE_MULTI);
        Ok(())
    })
}

/// Creates a context for a program built against the given API level; `ucp_init` passes that of
/// these headers. `params` must name the features. With a null `config`, the settings are read as
/// by `ucp_config_read`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_init_version(
    api_major_version: c_uint,
    api_minor_version: c_uint,
    params: *const ucp_params_t,
    config: *const ucp_config_t,
    context_p: *mut ucp_context_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(params).and(required(context_p))?;
        ucx_ucs::log::init();
        if api_major_version != UCP_API_MAJOR || api_minor_version > UCP_API_MINOR {
            tracing::warn!(
                "this program was built for UCX {api_major_version}.{api_minor_version}, and this library implements {UCP_API_MAJOR}.{UCP_API_MINOR}"
            );
        }
        let mut config = borrow(config)
            .cloned()
            .or_else(|_| read_config(None, None))?;
        let estimates = [
            (
                &mut config.num_eps,
                field!(params.estimated_num_eps if UCP_PARAM_FIELD_ESTIMATED_NUM_EPS),
            ),
            (
                &mut config.num_ppn,
                field!(params.estimated_num_ppn if UCP_PARAM_FIELD_ESTIMATED_NUM_PPN),
            ),
            (
                &mut config.node_local_id,
                field!(params.node_local_id if UCP_PARAM_FIELD_NODE_LOCAL_ID),
            ),
        ];
        for (setting, estimate) in estimates {
            setting.0 = setting.0.or(estimate.and_then(|it| it.try_into().ok()));
        }
        let params = ContextParams {
            features: Features(field!(params.features if UCP_PARAM_FIELD_FEATURES).unwrap_or(0)),
            requests: RequestLayout::new(
                field!(params.request_size if UCP_PARAM_FIELD_REQUEST_SIZE).unwrap_or(0),
                field!(params.request_init if UCP_PARAM_FIELD_REQUEST_INIT).flatten(),
                field!(params.request_cleanup if UCP_PARAM_FIELD_REQUEST_CLEANUP).flatten(),
            ),
            name: field!(params.name if UCP_PARAM_FIELD_NAME)
                .and_then(|name| string(name))
                .map(Into::into),
            is_shared: field!(params.mt_workers_shared if UCP_PARAM_FIELD_MT_WORKERS_SHARED)
                .is_some_and(|shared| shared != 0),
            tag_sender_mask: field!(params.tag_sender_mask if UCP_PARAM_FIELD_TAG_SENDER_MASK)
                .unwrap_or(0),
            locks_regions: false,
        };
        context_p.write(into_handle(Box::new(Context::new(params, config)?)));
        Ok(())
    })
}

/// Destroys a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_cleanup(context_p: ucp_context_h) {
    quietly(|| unsafe { reclaim(context_p).map(drop) });
}

/// Fills the fields that `attr->field_mask` selects. `request_size` is the room that a request in
/// your own storage needs before the pointer that you pass.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_context_query(
    context_p: ucp_context_h,
    attr: *mut ucp_context_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(attr)?;
        let params = borrow(context_p)?.params();
        let thread_mode = if params.is_shared {
            UCS_THREAD_MODE_MULTI
        } else {
            UCS_THREAD_MODE_SINGLE
        };
        let name = params
            .name
            .clone()
            .unwrap_or_else(|| format!("{context_p:p}"));
        answer!(attr.request_size if UCP_ATTR_FIELD_REQUEST_SIZE => Request::HEADER_SIZE);
        answer!(attr.thread_mode if UCP_ATTR_FIELD_THREAD_MODE => thread_mode);
        answer!(attr.name if UCP_ATTR_FIELD_NAME => fixed_name(&name));
        answer!(attr.memory_types if UCP_ATTR_FIELD_MEMORY_TYPES => borrow(context_p)?.memory_types());
        answer!(attr.device_counter_size if UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE => 0);
        Ok(())
    })
}

/// Prints the transports and devices of a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_context_print_info(context: ucp_context_h, stream: *mut FILE) {
    quietly(|| unsafe {
        let context = borrow(context)?;
        print_to(stream, |out| print_resources(out, context))
    });
}

/// Open MPI parses these lines to decide whether to use the library.
fn print_resources(out: &mut dyn std::io::Write, context: &Context) -> std::io::Result<()> {
    writeln!(out, "#\n# UCP context\n#")?;
    let resources = context.resources();
    for (index, resource) in resources.iter().enumerate() {
        let domain = resources
            .iter()
            .take_while(|other| other.transport != resource.transport)
            .count();
        let device = resources
            .iter()
            .take_while(|other| other.device != resource.device)
            .count();
        writeln!(
            out,
            "#      resource {index:<2} :  md {domain:<2} dev {device:<2} flags -- {}/{}",
            resource.transport, resource.device
        )?;
    }
    writeln!(out, "#")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_level_reads_the_same_as_text() {
        let level = format!("{UCP_API_MAJOR}.{UCP_API_MINOR}.{UCP_API_RELEASE}");
        assert_eq!(API_LEVEL.to_str(), Ok(level.as_str()));
    }
}
