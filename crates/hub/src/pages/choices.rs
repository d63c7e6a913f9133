//! The fields in which a request or a follow-up chooses its worker, model, effort, mode and base.
//!
//! A form can be for several repositories. Each option says which it is for, and the script hides the others.

use maud::{Markup, html};
use serde_json::json;
use tieline_core::{
    Name, PermissionMode,
    link::{MachineProfile, RepoProfile},
};

/// A repository that a form can be about.
pub(super) struct Place<'a> {
    /// The repository's value in the form's `place` field.
    pub value: String,
    pub machine: &'a MachineProfile,
    pub repo: &'a RepoProfile,
}

/// One value of a field, and where it can be chosen.
struct OfferedValue<'a> {
    value: String,
    worker: Option<&'a Name>,
    places: Vec<&'a str>,
}

impl<'a> Place<'a> {
    fn workers(&self) -> &'a [Name] {
        if self.repo.workers.is_empty() { &self.machine.workers } else { &self.repo.workers }
    }
}

/// Gathers the values that `list` gives for each place, each value once for each worker.
fn offered<'a>(
    places: &'a [Place],
    list: impl Fn(&'a Place) -> Vec<(String, Option<&'a Name>)>,
) -> Vec<OfferedValue<'a>> {
    let mut all: Vec<OfferedValue> = Vec::new();
    for place in places {
        for (value, worker) in list(place) {
            match all.iter_mut().find(|known| known.value == value && known.worker == worker) {
                Some(known) => known.places.push(&place.value),
                None => all.push(OfferedValue { value, worker, places: vec![&place.value] }),
            }
        }
    }
    all
}

fn options(values: &[OfferedValue], place_count: usize) -> Markup {
    html! {
        @for OfferedValue { value, worker, places } in values {
            @let only_in = (places.len() < place_count).then(|| json!(places).to_string());
            option value=(value) data-places=[only_in] data-worker=[worker] {
                (value) @if let Some(worker) = worker { " (" (worker) ")" }
            }
        }
    }
}

/// Renders the fields. `unchosen` names the option that chooses nothing.
pub(super) fn worker_fields(places: &[Place], unchosen: &str) -> Markup {
    let of_workers = |is_model: bool| {
        offered(places, |place| {
            let allowed = place.machine.models.iter().filter(|offer| place.workers().contains(&offer.worker));
            let values = allowed.flat_map(|offer| {
                let values = if is_model { &offer.models } else { &offer.efforts };
                values.iter().map(|value| (value.clone(), Some(&offer.worker)))
            });
            values.collect()
        })
    };
    let workers = offered(places, |place| place.workers().iter().map(|name| (name.to_string(), None)).collect());
    let modes = offered(places, |place| {
        let widest = place.repo.mode.parse().unwrap_or(PermissionMode::Plan);
        PermissionMode::ALL.iter().filter(|mode| **mode <= widest).map(|mode| (mode.to_string(), None)).collect()
    });
    let fields = [
        ("Worker", "worker", workers),
        ("Model", "model", of_workers(true)),
        ("Effort", "effort", of_workers(false)),
        ("Mode", "mode", modes),
    ];
    html! {
        @for (label, name, values) in fields.iter().filter(|(.., values)| !values.is_empty()) {
            label { (label) select name=(name) { option value="" { (unchosen) } (options(values, places.len())) } }
        }
    }
}

/// Renders the fields that say what a task starts from: a branch, or the work of earlier tasks.
pub(super) fn start_fields(places: &[Place]) -> Markup {
    let branches = offered(places, |place| place.repo.branches.iter().map(|name| (name.clone(), None)).collect());
    html! {
        label {
            "Start from"
            input name="base" list="branches" placeholder="Branch, commit or #123" autocomplete="off" autocapitalize="none";
        }
        datalist #branches { (options(&branches, places.len())) }
        label { "After" input name="after" placeholder="Tasks to build on, such as T-012" autocomplete="off"; }
    }
}
