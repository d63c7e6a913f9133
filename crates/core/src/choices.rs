//! What a request or a follow-up may choose. A choice narrows what the machine allows, and never widens it.

use serde::{Deserialize, Serialize};

use crate::{Name, Refusal, json_as_text, text::quote};

/// Who does a task, and how. What is left out stays as it is, or is the machine's own choice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerChoices {
    pub worker: Option<Name>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub mode: Option<PermissionMode>,
}

impl WorkerChoices {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What a worker may do, from the least to the most.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_a_mode)]
pub enum PermissionMode {
    Plan,
    Edit,
    Auto,
}

json_as_text!(PermissionMode);

fn not_a_mode(text: &str) -> Refusal {
    Refusal::invalid(format!("{} is not a mode", quote(text))).with_advice("use plan, edit or auto")
}

impl PermissionMode {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}
