//! The `bridge__*` tools, as the catalog's operations declare them.

use std::sync::LazyLock;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use tieline_core::Refusal;

use crate::{
    catalog::{self, CatalogEntry, JsonResult},
    operation::{Call, Effect, ToolDeclaration},
};

pub(super) const PREFIX: &str = "bridge__";

/// An operation that apps see as a tool.
pub(super) struct BridgeTool {
    pub entry: CatalogEntry,
    /// What `tools/list` says of the tool.
    pub listing: Tool,
    /// See [`ToolDeclaration::is_optional`].
    pub is_optional: bool,
}

static TOOLS: LazyLock<Vec<BridgeTool>> = LazyLock::new(|| {
    let tool_of = |entry: &CatalogEntry| Some(BridgeTool::new(*entry, entry.tool?));
    catalog::OPERATIONS.iter().filter_map(tool_of).collect()
});

/// The tools that every app has.
pub(super) fn standard() -> impl Iterator<Item = &'static BridgeTool> {
    TOOLS.iter().filter(|tool| !tool.is_optional)
}

/// The tools that are listed, in either mode, only where they can work.
pub(super) fn optional() -> impl Iterator<Item = &'static BridgeTool> {
    TOOLS.iter().filter(|tool| tool.is_optional)
}

/// Returns the JSON Schema of each tool's `structuredContent`, by the tool's name.
pub fn result_schemas() -> JsonObject {
    let schema_of = |entry: &CatalogEntry| {
        let schema = (entry.tool?.result_schema)();
        Some((format!("{PREFIX}{}", entry.name), JsonObject::clone(&schema).into()))
    };
    catalog::OPERATIONS.iter().filter_map(schema_of).collect()
}

/// Marks a tool's `files` argument, if it has one, so that ChatGPT passes the user's own files there.
pub(super) fn with_file_parameter(mut tool: Tool) -> Tool {
    if tool.input_schema.get("properties").is_some_and(|properties| properties.get("files").is_some()) {
        tool.meta.get_or_insert_default().insert("openai/fileParams".into(), ["files"].into());
    }
    tool
}

impl BridgeTool {
    fn new(entry: CatalogEntry, declaration: ToolDeclaration) -> Self {
        let ToolDeclaration { title, description, is_optional, .. } = declaration;
        let mut annotations = ToolAnnotations::with_title(title)
            .read_only(!entry.effect.writes())
            .destructive(entry.effect == Effect::Changes)
            .open_world(false);
        // This hint has a meaning only for a tool that changes something.
        annotations.idempotent_hint = entry.effect.writes().then_some(entry.effect != Effect::Adds);
        let listing = Tool::new(format!("{PREFIX}{}", entry.name), description, (declaration.argument_schema)())
            .with_title(title)
            .with_annotations(annotations);
        Self { entry, listing: with_file_parameter(listing), is_optional }
    }

    pub async fn call(&self, call: &Call, arguments: JsonObject) -> Result<CallToolResult, Refusal> {
        let JsonResult { data, text, pictures } = self.entry.run_json(call, arguments).await?;
        let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
        result.structured_content = Some(data);
        for id in pictures {
            // A picture that cannot be read is left out. The words stand without it, and the caller's bookmark may
            // already have moved.
            if let Ok(Some((media_type, data))) = call.hub.store.attachment(call.caller.account, &id).await {
                result.content.push(ContentBlock::image(data, media_type));
            }
        }
        Ok(result)
    }
}
