//! The models and efforts that an agent offers.
//!
//! Only an open session says which there are, so the machine remembers what each worker last offered. That lets a
//! request be refused at once, and lets apps list the choices.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tieline_core::{Name, Refusal, link::WorkerModels, text};

use crate::layout::{self, Layout};

/// How many models are listed for one worker. Some agents offer hundreds.
const LISTED_MODELS: usize = 40;
/// The word by which a follow-up goes back to the agent's own choice.
const DEFAULT: &str = "default";

/// One setting of a session that takes a value from a list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SessionSetting {
    /// The config option that holds it. Gemini CLI has none for its model, and takes `session/set_model`.
    pub(super) option: Option<String>,
    pub(super) current: String,
    /// Each value's id, and its name for people.
    values: Vec<(String, String)>,
}

/// The settings that a session has now. Which efforts there are depends on the model.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SessionSettings {
    pub(super) model: SessionSetting,
    pub(super) effort: SessionSetting,
}

impl SessionSettings {
    /// Reads the agent's answer to a request that opens a session or changes a setting.
    pub(super) fn read(answer: &Value) -> Self {
        let of_category = |category: &str| {
            let option = answer["configOptions"].as_array()?.iter().find(|option| option["category"] == category)?;
            Some(SessionSetting {
                option: Some(option["id"].as_str()?.into()),
                current: option["currentValue"].as_str()?.into(),
                values: select_values(option),
            })
        };
        let listed_apart = || {
            let named = |model: &Value| Some((model["modelId"].as_str()?.into(), model["name"].as_str()?.into()));
            let values = answer["models"]["availableModels"].as_array()?.iter().filter_map(named).collect();
            Some(SessionSetting { option: None, current: answer["models"]["currentModelId"].as_str()?.into(), values })
        };
        Self {
            model: of_category("model").or_else(listed_apart).unwrap_or_default(),
            effort: of_category("thought_level").unwrap_or_default(),
        }
    }
}

/// Returns the ids and names of a select option's values, which may be in groups.
pub(super) fn select_values(option: &Value) -> Vec<(String, String)> {
    match option["value"].as_str() {
        Some(value) => vec![(value.into(), option["name"].as_str().unwrap_or(value).into())],
        None => option["options"].as_array().into_iter().flatten().flat_map(select_values).collect(),
    }
}

impl SessionSetting {
    pub(super) fn is_missing(&self) -> bool {
        self.values.is_empty()
    }

    /// Returns the id of the value that a person means, by its id or its name. `what` is "model" or "effort".
    pub fn find(&self, worker: &Name, what: &str, wanted: &str) -> Result<String, Refusal> {
        let is_wanted = |word: &str| word.eq_ignore_ascii_case(wanted.trim());
        let by_id = self.values.iter().find(|(id, _)| is_wanted(id));
        match by_id.or_else(|| self.values.iter().find(|(_, name)| is_wanted(name))) {
            Some((id, _)) => Ok(id.clone()),
            None if self.is_missing() => {
                Err(Refusal::invalid(format!("the worker {worker} offers no choice of {what}"))
                    .with_advice(format!("leave `{what}` out")))
            }
            None if is_wanted(DEFAULT) => Ok(self.current.clone()),
            None => {
                let choices = text::shorten(&self.ids().collect::<Vec<_>>().join(", "), 2000).into_owned();
                Err(Refusal::invalid(format!("the worker {worker} has no {what} {}", text::quote(wanted)))
                    .with_advice(format!("use one of: {choices}")))
            }
        }
    }

    fn ids(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(|(id, _)| id.as_str())
    }
}

/// What the machine remembers of one worker. Each `current` is what the agent chooses by itself.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownModels {
    pub models: SessionSetting,
    /// The efforts of each model that has been used.
    efforts: BTreeMap<String, SessionSetting>,
}

impl KnownModels {
    pub fn load(layout: &Layout, worker: &Name) -> Option<Self> {
        layout::load_json(&layout.known_models(worker))
    }

    /// Returns the efforts of a model, or of the usual model, if they have been seen.
    pub fn efforts_of(&self, model: Option<&str>) -> Option<&SessionSetting> {
        self.efforts.get(model.unwrap_or(&self.models.current))
    }

    /// Remembers what a session offers. Only a session that `is_untouched` shows the agent's own choices. Returns
    /// whether any of it is new.
    pub(super) fn remember(layout: &Layout, worker: &Name, seen: &SessionSettings, is_untouched: bool) -> Result<bool> {
        let before = Self::load(layout, worker);
        let mut known = before.clone().unwrap_or_default();
        if is_untouched {
            known.models = seen.model.clone();
            known.efforts.insert(seen.model.current.clone(), seen.effort.clone());
        } else if before.is_some() {
            known.efforts.entry(seen.model.current.clone()).or_insert_with(|| seen.effort.clone());
        } else {
            return Ok(false);
        }
        if before.as_ref() == Some(&known) {
            return Ok(false);
        }
        layout::save_json(&layout.known_models(worker), &known).map(|()| true)
    }

    /// Returns `None` for a worker that offers no choice.
    pub fn to_profile(&self, worker: &Name) -> Option<WorkerModels> {
        let usual = self.models.current.as_str();
        let mut models: Vec<_> = self.models.ids().map(String::from).collect();
        models.sort_by_key(|id| id != usual);
        models.truncate(LISTED_MODELS);
        let mut efforts = Vec::new();
        for effort in self.efforts.values().flat_map(SessionSetting::ids).map(String::from) {
            if !efforts.contains(&effort) {
                efforts.push(effort);
            }
        }
        (!models.is_empty() || !efforts.is_empty()).then(|| WorkerModels { worker: worker.clone(), models, efforts })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_model_is_found_by_its_id_or_its_name_in_any_case_and_in_either_listing() {
        let group =
            json!({ "group": "a", "options": [{ "value": "big-2", "name": "Big" }, { "value": "s", "name": "S" }] });
        let option = json!({ "id": "m", "category": "model", "currentValue": "s", "options": [group] });
        let apart = json!([{ "modelId": "big-2", "name": "Big" }, { "modelId": "s", "name": "S" }]);
        for answer in [
            json!({ "configOptions": [option] }),
            json!({ "models": { "currentModelId": "s", "availableModels": apart } }),
        ] {
            let find = |wanted| SessionSettings::read(&answer).model.find(&Name::nearest("w"), "model", wanted);
            assert_eq!([" BIG-2", "big", "Default"].map(|wanted| find(wanted).unwrap()), ["big-2", "big-2", "s"]);
            assert!(find("huge").unwrap_err().to_string().contains("big-2, s"));
        }
    }
}
