//! The workers that a repository is kept to.

use std::{fmt, str::FromStr};

use tieline_core::{Name, Refusal, json_as_text};

/// One or more workers' names, written with commas between.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkerList(Vec<Name>);

json_as_text!(WorkerList);

impl WorkerList {
    pub fn names(&self) -> &[Name] {
        &self.0
    }
}

impl From<Name> for WorkerList {
    fn from(name: Name) -> Self {
        Self(vec![name])
    }
}

impl fmt::Display for WorkerList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().map(Name::as_str).collect::<Vec<_>>().join(",").fmt(f)
    }
}

impl FromStr for WorkerList {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        text.split(',').map(|name| name.trim().parse()).collect::<Result<_, _>>().map(Self)
    }
}
