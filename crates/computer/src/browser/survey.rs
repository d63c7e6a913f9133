//! Asks the browser what no script in a page can see: which elements listen for events, and which have closed shadow
//! roots. The answers are handed to `page/controls.js` before each reading.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use futures::future::join_all;
use serde_json::{Value, json};

use super::{BrowserPage, cdp::str_or_empty, state::Document};

/// How many listening elements one reading takes in. The next reading takes in more.
const MAX_NEW_LISTENERS: usize = 5000;
const HOSTS_AT_ONCE: usize = 200;
const MAX_HOSTS: usize = 10_000;
const MAX_NESTED_ROOTS: usize = 8;
const CLOSED_ROOT: &str = r#"<template shadowrootmode="closed""#;
const OBJECT_GROUP: &str = "survey";

/// What one document's script has been told.
#[derive(Default)]
pub struct Survey {
    document_object: Option<Value>,
    /// The kinds of event that each node listens for, by the browser's id for the node.
    listeners: HashMap<i64, BTreeSet<String>>,
    selectors: Vec<String>,
    /// How often the markup seemed to have a closed root that no element has, as when a script's text holds one.
    false_roots: usize,
}

impl Survey {
    /// A thorough update also reads the listeners on the whole document, which a page seldom changes.
    pub async fn update(&mut self, page: &BrowserPage, document: &Document, is_thorough: bool) -> Result<()> {
        let selectors = async {
            let is_wanted = is_thorough && document.frame == document.tab;
            if is_wanted { delegated_selectors(page, document).await } else { None }
        };
        let (asked, selectors) = tokio::join!(self.ask_browser(page, document), selectors);
        let (listeners, root_count) = asked?;
        let selectors = selectors.filter(|selectors| *selectors != self.selectors);
        let has_new_listeners = self.note_listeners(page, document, &listeners, selectors).await?;
        if root_count > self.false_roots {
            self.open_closed_roots(page, document, root_count).await?;
        }
        if has_new_listeners || root_count > 0 {
            let group = json!({ "objectGroup": OBJECT_GROUP });
            page.chromium.cdp.send(&document.session, "Runtime.releaseObjectGroup", group);
        }
        Ok(())
    }

    /// Returns the document's listeners, and how many closed roots its markup seems to have.
    async fn ask_browser(&mut self, page: &BrowserPage, document: &Document) -> Result<(Vec<Value>, usize)> {
        let object = match &self.document_object {
            Some(object) => object,
            None => self.document_object.insert(pages_own_document(page, document).await?),
        };
        let listening = json!({ "objectId": object, "depth": -1, "pierce": true });
        let markup = json!({ "objectId": object, "includeShadowDOM": true });
        let (mut listeners, markup) = tokio::try_join!(
            page.call(&document.session, "DOMDebugger.getEventListeners", listening),
            page.call(&document.session, "DOM.getOuterHTML", markup),
        )?;
        let root_count = str_or_empty(&markup["outerHTML"]).matches(CLOSED_ROOT).count();
        Ok((serde_json::from_value(listeners["listeners"].take())?, root_count))
    }

    /// Returns whether anything was new.
    async fn note_listeners(
        &mut self,
        page: &BrowserPage,
        document: &Document,
        listeners: &[Value],
        selectors: Option<Vec<String>>,
    ) -> Result<bool> {
        let mut current = HashMap::<i64, BTreeSet<String>>::new();
        for listener in listeners {
            let node = listener["backendNodeId"].as_i64().unwrap_or_default();
            current.entry(node).or_default().insert(str_or_empty(&listener["type"]).into());
        }
        let is_new = |(node, types): &(&i64, &BTreeSet<String>)| self.listeners.get(node) != Some(types);
        let new: Vec<_> = current.iter().filter(is_new).take(MAX_NEW_LISTENERS).collect();
        let objects = join_all(new.iter().map(|(node, _)| resolve(page, document, **node))).await;
        let (types, objects): (Vec<&BTreeSet<String>>, Vec<Value>) =
            new.iter().zip(objects).filter_map(|((_, types), object)| Some((*types, object?))).unzip();
        let has_new = !new.is_empty();
        if has_new || selectors.is_some() {
            let note = "function (selectors, types, ...nodes) { if (selectors) noteSelectors(selectors); \
                noteListeners(types, nodes) }";
            let values = [json!({ "value": selectors }), json!({ "value": types })];
            call_with(page, document, note, values.into_iter().chain(objects).collect()).await?;
        }
        if let Some(selectors) = selectors {
            self.selectors = selectors;
        }
        self.listeners.retain(|node, _| current.contains_key(node));
        self.listeners.extend(new.into_iter().map(|(node, types)| (*node, types.clone())));
        Ok(has_new)
    }

    /// Asks about one element after another until the script has `root_count` closed roots.
    async fn open_closed_roots(&mut self, page: &BrowserPage, document: &Document, root_count: usize) -> Result<()> {
        let known = page.run(document, "countClosedRoots", json!([])).await?.as_u64().unwrap_or_default() as usize;
        let mut missing = root_count.saturating_sub(known);
        for _level in 0..MAX_NESTED_ROOTS {
            if missing <= self.false_roots {
                break;
            }
            let expression = format!("possibleHosts().slice(0, {MAX_HOSTS})");
            let list =
                json!({ "expression": expression, "uniqueContextId": document.world, "objectGroup": OBJECT_GROUP });
            let list = page.call(&document.session, "Runtime.evaluate", list).await?;
            let list = json!({ "objectId": list["result"]["objectId"], "ownProperties": true });
            let hosts = page.call(&document.session, "Runtime.getProperties", list).await?;
            let hosts = hosts["result"].as_array().into_iter().flatten();
            let hosts: Vec<_> = hosts.filter_map(|property| property["value"].get("objectId")).collect();
            let mut roots = Vec::new();
            for batch in hosts.chunks(HOSTS_AT_ONCE) {
                roots.extend(
                    join_all(batch.iter().map(|host| closed_root(page, document, host))).await.into_iter().flatten(),
                );
                if roots.len() + self.false_roots >= missing {
                    break;
                }
            }
            if roots.is_empty() {
                break;
            }
            missing = missing.saturating_sub(roots.len());
            call_with(page, document, "function (...roots) { noteClosedRoots(roots) }", roots).await?;
        }
        self.false_roots = missing;
        Ok(())
    }
}

/// Returns the document as the page's own scripts have it. Asked about listeners through an object of our world, Chromium
/// mixes up the two worlds' objects, and the page may later crash. For the same reason, our scripts listen only on the
/// window.
async fn pages_own_document(page: &BrowserPage, document: &Document) -> Result<Value> {
    if document.frame == document.tab {
        let answer = page.call(&document.session, "Runtime.evaluate", json!({ "expression": "document" })).await;
        return Ok(answer?["result"]["objectId"].take());
    }
    let ours = json!({ "objectId": page.evaluate(document, "document", false).await? });
    let node = page.call(&document.session, "DOM.describeNode", ours).await?;
    let node = json!({ "backendNodeId": node["node"]["backendNodeId"] });
    Ok(page.call(&document.session, "DOM.resolveNode", node).await?["object"]["objectId"].take())
}

/// Returns a node as an argument for a function in our world, unless the node has gone.
async fn resolve(page: &BrowserPage, document: &Document, node: i64) -> Option<Value> {
    let which = json!({ "backendNodeId": node, "executionContextId": document.number, "objectGroup": OBJECT_GROUP });
    let resolved = page.call(&document.session, "DOM.resolveNode", which).await.ok()?;
    Some(json!({ "objectId": resolved["object"].get("objectId")? }))
}

async fn call_with(page: &BrowserPage, document: &Document, function: &str, arguments: Vec<Value>) -> Result<()> {
    let call =
        json!({ "functionDeclaration": function, "executionContextId": document.number, "arguments": arguments });
    page.call(&document.session, "Runtime.callFunctionOn", call).await.map(drop)
}

async fn closed_root(page: &BrowserPage, document: &Document, host: &Value) -> Option<Value> {
    let described = page.call(&document.session, "DOM.describeNode", json!({ "objectId": host })).await.ok()?;
    let root = described["node"]["shadowRoots"].get(0).filter(|root| root["shadowRootType"] == "closed")?;
    resolve(page, document, root["backendNodeId"].as_i64()?).await
}

/// The answer comes from the page's own world, so anything but a list of strings is dropped.
async fn delegated_selectors(page: &BrowserPage, document: &Document) -> Option<Vec<String>> {
    let script = json!({
        "expression": include_str!("delegation.js"),
        "includeCommandLineAPI": true,
        "returnByValue": true,
        "silent": true,
    });
    let mut answer = page.call(&document.session, "Runtime.evaluate", script).await.ok()?;
    serde_json::from_value(answer["result"]["value"].take()).ok()
}
