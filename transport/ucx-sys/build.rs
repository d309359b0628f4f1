//! Generates the bindings from the installed headers.

use std::{env, panic, path::PathBuf, process::ExitCode};

const HEADERS: &str =
    "#include <ucp/api/ucp.h>\n#include <uct/api/uct.h>\n#include <ucs/debug/log_def.h>\n";

/// Each function is looked up at load time, so each must exist in the oldest UCX that weft supports.
const FUNCTIONS: &[&str] = &[
    "ucp_am_send_nbx",
    "ucp_cleanup",
    "ucp_config_(read|modify|release)",
    "ucp_context_(print_info|query)",
    "ucp_dt_(create_generic|destroy)",
    "ucp_ep_(create|close_nbx|flush_nbx|print_info|rkey_unpack)",
    "ucp_(get|put)_nbx",
    "ucp_get_version",
    "ucp_init_version",
    "ucp_mem_(map|unmap)",
    "ucp_request_free",
    "ucp_rkey_(pack|buffer_release|destroy)",
    "ucp_worker_(create|destroy|progress|arm|get_efd|set_am_recv_handler)",
    "ucp_worker_(get|release)_address",
    "ucs_log_push_handler",
    "ucs_status_string",
    // For atomics.
    "ucs_async_context_(create|destroy)",
    "uct_(query_components|release_component_list|component_query)",
    "uct_config_(modify|release)",
    "uct_ep_(create|destroy|get_address|connect_to_ep)",
    "uct_iface_(open|close|query|get_address|get_device_address|is_reachable)",
    "uct_md_(open|close|query|config_read|iface_config_read|mem_reg|mem_dereg|mkey_pack)",
    "uct_rkey_(unpack|release)",
    "uct_worker_(create|destroy)",
];

/// Enumerations of flags. No function's signature mentions them, so bindgen must be told to generate them.
const FLAGS: &[&str] = &[
    "ucp_am_cb_flags",
    "ucp_am_handler_param_field",
    "ucp_am_recv_attr_t",
    "ucp_context_attr_field",
    "ucp_ep_close_flags_t",
    "ucp_ep_params_field",
    "ucp_feature",
    "ucp_mem_map_params_field",
    "ucp_op_attr_t",
    "ucp_params_field",
    "ucp_send_am_flags",
    "ucp_worker_params_field",
    "ucs_log_(level|func_rc)_t",
    "uct_atomic_op_t",
    "uct_(component_attr_field|ep_params_field|iface_open_mode|iface_params_field|md_mem_flags)",
];

fn main() -> ExitCode {
    let (cause, package) = match panic::catch_unwind(generate) {
        Ok(Ok(bindings)) => {
            let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
            bindings.write_to_file(out.join("bindings.rs")).expect("OUT_DIR is writable");
            return ExitCode::SUCCESS;
        }
        Ok(Err(error)) => (
            format!("cannot read UCX's headers ({})", error.to_string().trim()),
            "libucx-dev (Debian, Ubuntu) or ucx-devel (Fedora, RHEL), or put their folder in CPATH",
        ),
        // bindgen panics if it cannot load libclang.
        Err(_) => (
            "cannot load libclang".to_owned(),
            "libclang-dev (Debian, Ubuntu) or clang-devel (Fedora, RHEL)",
        ),
    };
    eprintln!("error: {cause}\nInstall {package}.\nOr build weft without its `ucx` feature.");
    ExitCode::FAILURE
}

fn generate() -> Result<bindgen::Bindings, bindgen::BindgenError> {
    println!("cargo::rerun-if-env-changed=CPATH");
    bindgen::builder()
        .header_contents("ucx.h", HEADERS)
        .allowlist_function(FUNCTIONS.join("|"))
        .allowlist_type(FLAGS.join("|"))
        .blocklist_type("FILE|_IO_.*|ucs_log_func_t")
        .dynamic_library_name("Library")
        .dynamic_link_require_all(true)
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .formatter(bindgen::Formatter::None)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
}
