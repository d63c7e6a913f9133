//! Run by `scripts/fuzz`, with the name of a target in `FUZZ_TARGET`.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<tieline_fuzz::FuzzTarget> =
    LazyLock::new(|| tieline_fuzz::target(&std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a target")));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(&String::from_utf8_lossy(bytes)));
