//! Generates the types and constants from the installed headers.

use std::{env, panic, path::PathBuf, process::ExitCode};

const HEADERS: &[&str] = &[
    "fabric",
    "fi_atomic",
    "fi_cm",
    "fi_domain",
    "fi_endpoint",
    "fi_errno",
    "fi_rma",
    "fi_tagged",
];

/// The types to generate. bindgen adds their tables of operations, and the types of those operations'
/// arguments.
const TYPES: &str = "fid_(fabric|domain|av|cq|ep|mr)|fi_(info|context2|cq_msg_entry)";

fn main() -> ExitCode {
    let (cause, package) = match panic::catch_unwind(generate) {
        Ok(Ok(bindings)) => {
            let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
            bindings.write_to_file(out.join("bindings.rs")).expect("OUT_DIR is writable");
            return ExitCode::SUCCESS;
        }
        Ok(Err(error)) => (
            format!("cannot read libfabric's headers ({})", error.to_string().trim()),
            "libfabric-dev (Debian, Ubuntu) or libfabric-devel (Fedora, RHEL), or put their folder in CPATH",
        ),
        // bindgen panics if it cannot load libclang.
        Err(_) => (
            "cannot load libclang".to_owned(),
            "libclang-dev (Debian, Ubuntu) or clang-devel (Fedora, RHEL)",
        ),
    };
    eprintln!("error: {cause}\nInstall {package}.\nOr build weft without its `ofi` feature.");
    ExitCode::FAILURE
}

fn generate() -> Result<bindgen::Bindings, bindgen::BindgenError> {
    println!("cargo::rerun-if-env-changed=CPATH");
    let includes: String =
        HEADERS.iter().map(|name| format!("#include <rdma/{name}.h>\n")).collect();
    bindgen::builder()
        .header_contents("ofi.h", &includes)
        .allowlist_type(TYPES)
        .allowlist_var("FI_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .formatter(bindgen::Formatter::None)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
}
