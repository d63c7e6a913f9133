//! An agent's own questions, which come as a form. Each field becomes one question, asked in turn.

use std::collections::VecDeque;

use agent_client_protocol::v1::{
    Responder,
    schema::{CreateElicitationRequest, CreateElicitationResponse},
};
use serde_json::{Map, Value, json};
use tieline_core::{Answer, Choice, limits, text};

use crate::journal::QuestionDraft;

/// Claude Code and Codex pair a field of options with one for the user's own words, named with one of these endings.
const FREE_TEXT_SUFFIXES: [&str; 2] = ["_custom", "_note"];

pub(crate) struct ElicitationForm {
    fields: VecDeque<ElicitationField>,
    filled: Map<String, Value>,
    responder: Responder<CreateElicitationResponse>,
}

struct ElicitationField {
    name: String,
    text: String,
    /// The JSON Schema type.
    kind: String,
    /// Each option, and the value that it stands for.
    options: Vec<(Choice, Value)>,
    free_text_field: Option<String>,
}

impl ElicitationForm {
    pub fn new(request: &CreateElicitationRequest, responder: Responder<CreateElicitationResponse>) -> Self {
        let whole = json!(request);
        let properties = whole["requestedSchema"]["properties"].as_object().cloned().unwrap_or_default();
        let is_paired = |name: &str| {
            FREE_TEXT_SUFFIXES
                .iter()
                .any(|end| name.strip_suffix(end).is_some_and(|field_name| properties.contains_key(field_name)))
        };
        let field = |(name, schema): (&String, &Value)| {
            let about =
                schema["description"].as_str().or(schema["title"].as_str().filter(|_| options(schema).is_empty()));
            let words = [Some(request.message.as_str()), about].into_iter().flatten().collect::<Vec<_>>().join("\n");
            ElicitationField {
                name: name.clone(),
                text: text::shorten(&words, limits::TEXT_CHARS).into(),
                kind: schema["type"].as_str().unwrap_or("string").into(),
                options: options(schema),
                free_text_field: FREE_TEXT_SUFFIXES
                    .iter()
                    .map(|end| format!("{name}{end}"))
                    .find(|name| properties.contains_key(name)),
            }
        };
        let fields = properties.iter().filter(|(name, _)| !is_paired(name)).map(field).collect();
        Self { fields, filled: Map::new(), responder }
    }

    /// Returns the next question, or `None` when there is nothing more to ask.
    pub fn next(&self) -> Option<QuestionDraft> {
        let field = self.fields.front()?;
        let options = field.options.iter().map(|(choice, _)| choice.clone()).collect();
        Some(QuestionDraft {
            options_only: !field.options.is_empty() && field.free_text_field.is_none(),
            takes_several: field.kind == "array" && field.options.len() > 1,
            blocking: true,
            ..QuestionDraft::question(field.text.clone(), options)
        })
    }

    /// Takes the answer to the current question. Returns false if the form has no field for the user's words.
    pub fn fill(&mut self, answer: &Answer) -> bool {
        let Some(field) = self.fields.pop_front() else { return false };
        let is_picked = |option: &Choice| answer.choices().any(|picked| picked.key == option.key);
        let picked: Vec<_> =
            field.options.iter().filter(|(option, _)| is_picked(option)).map(|(_, value)| value).collect();
        if let Some(first) = picked.first() {
            self.filled.insert(field.name.clone(), if field.kind == "array" { json!(picked) } else { json!(first) });
        }
        let Some(words) = &answer.text else { return true };
        let (name, value) = match (field.free_text_field, field.kind.as_str()) {
            (Some(name), _) => (name, Some(json!(words))),
            _ if !picked.is_empty() => return false,
            (None, "integer") => (field.name, words.trim().parse::<i64>().ok().map(Value::from)),
            (None, "number") => {
                (field.name, words.trim().parse().ok().and_then(serde_json::Number::from_f64).map(Value::from))
            }
            (None, "array") => (field.name, Some(json!([words]))),
            (None, _) => (field.name, Some(json!(words))),
        };
        value.map(|value| self.filled.insert(name, value)).is_some()
    }

    /// Sends the form to the agent. An empty form is declined, because accepting it would be consent that nobody gave.
    pub fn send(self) {
        let response = if self.filled.is_empty() {
            json!({ "action": "decline" })
        } else {
            json!({ "action": "accept", "content": self.filled })
        };
        let _ = self.responder.respond_with_result(serde_json::from_value(response).map_err(Into::into));
    }
}

fn options(schema: &Value) -> Vec<(Choice, Value)> {
    let schema = schema.get("items").unwrap_or(schema);
    let listed: Vec<Value> =
        match (schema["oneOf"].as_array().or(schema["anyOf"].as_array()), schema["enum"].as_array()) {
            (Some(titled), _) => titled.clone(),
            (None, Some(values)) => values.iter().map(|value| json!({ "const": value })).collect(),
            _ if schema["type"] == "boolean" => {
                vec![json!({ "const": true, "title": "Yes" }), json!({ "const": false, "title": "No" })]
            }
            _ => Vec::new(),
        };
    let labels = listed.iter().map(|option| {
        (option["title"].as_str().or(option["const"].as_str()).unwrap_or("?"), option["description"].as_str())
    });
    Choice::lettered(labels).into_iter().zip(listed.iter().map(|option| option["const"].clone())).collect()
}
