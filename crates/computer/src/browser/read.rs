//! Reads a tab with all its frames, and knows which document each ref is in.

use std::{collections::HashMap, ops::Range, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::{
    BrowserPage,
    cdp::str_or_empty,
    lines::{PageLine, PageReading},
    page::{PageBlocked, PageStuck},
    state::Document,
    survey::Survey,
};

/// How many refs are reserved for one reading of a document, which is more than it can give out.
const REFERENCE_BLOCK: u64 = 500_000;
const MAX_FRAMES: usize = 64;
const FRAME_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ElementReferences {
    last: u64,
    /// The refs that each document was allowed to give out.
    blocks: Vec<(Range<u64>, Document)>,
    /// The element that holds each frame.
    owners: HashMap<String, u64>,
    /// What each document has been told of its listeners, by its world.
    surveys: HashMap<String, Survey>,
}

/// An element, and the frames around it from the innermost out.
#[derive(Clone)]
pub struct Element {
    pub document: Document,
    pub number: u64,
    pub frames: Vec<(Document, u64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReadingPurpose {
    /// The agent asked to see the page. Only then is a document surveyed again although nothing in it has changed.
    Look,
    AfterAction,
    /// The page's next change counts as activity on the desktop.
    Wait,
}

#[derive(Deserialize)]
struct ReadResponse {
    title: String,
    lines: Vec<PageLine>,
    next: u64,
}

pub fn parse_reference(reference: &str) -> Result<u64> {
    let number =
        reference.trim().trim_matches(['[', ']', '@']).strip_prefix(['e', 'E']).and_then(|digits| digits.parse().ok());
    number.with_context(|| format!("{reference:.40} is not a ref; `text` shows them, like e3"))
}

impl ElementReferences {
    fn document(&self, number: u64) -> Option<&Document> {
        self.blocks.iter().find(|(block, _)| block.contains(&number)).map(|(_, document)| document)
    }
}

impl BrowserPage {
    pub async fn element(&self, reference: &str) -> Result<Element> {
        let number = parse_reference(reference)?;
        let references = self.chromium.computer.browser.references.lock().await;
        let state = self.chromium.state.borrow();
        let living = |number| {
            references
                .document(number)
                .filter(|document| state.documents.get(&document.frame) == Some(document))
                .cloned()
        };
        let stale = || {
            format!("e{number} is not in the page as it is now, so nothing was done; use `text` for the current refs")
        };
        let document = living(number).with_context(stale)?;
        let mut frames = Vec::new();
        let mut frame = document.frame.clone();
        while frame != document.tab {
            let owner = *references.owners.get(&frame).with_context(stale)?;
            frames.push((living(owner).with_context(stale)?, owner));
            frame = frames[frames.len() - 1].0.frame.clone();
        }
        Ok(Element { document, number, frames })
    }

    pub async fn element_if_named(&self, reference: Option<&str>) -> Result<Option<Element>> {
        match reference {
            Some(reference) => self.element(reference).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn read(&self, with_links: bool, purpose: ReadingPurpose) -> Result<Arc<PageReading>> {
        let references = &mut *self.chromium.computer.browser.references.lock().await;
        let documents = self.chromium.state.borrow().documents.clone();
        references.blocks.retain(|(_, document)| documents.get(&document.frame) == Some(document));
        references.owners.retain(|frame, _| documents.contains_key(frame));
        references.surveys.retain(|world, _| documents.values().any(|document| document.world == *world));

        let mut reader = PageReader { page: self, references, with_links, purpose, frames_left: MAX_FRAMES };
        let mut tries = 0;
        let (top, (mut title, lines)) = loop {
            let read = async {
                let top = self.top_document().await?;
                anyhow::Ok((top.world.clone(), reader.document(&top).await?))
            };
            match read.await {
                Err(error) if error.is::<PageBlocked>() && tries < 2 && purpose != ReadingPurpose::Wait => {
                    self.wait_for_server(Duration::from_secs(5)).await
                }
                read => break read?,
            }
            tries += 1;
        };
        let (mut url, status, loader) = self.with_tab(|tab| (tab.url.clone(), tab.status, tab.loader.clone()))?;
        // The text is redacted before it is cut or searched, which would let out a secret in pieces.
        let redactor = self.chromium.computer.secrets.redactor();
        redactor.text(&mut title);
        redactor.text(&mut url);
        let lines = lines.into_iter().flat_map(|line| line.redacted(&redactor)).collect();
        Ok(Arc::new(PageReading { world: top, loader, title, url, status, lines }))
    }

    /// Asks the browser about an element, for facts that a script in the page cannot see.
    pub(super) async fn describe(&self, document: &Document, number: u64) -> Result<serde_json::Value> {
        let object = json!({ "objectId": self.evaluate(document, &format!("elementOf({number})"), false).await? });
        let described = self.call(&document.session, "DOM.describeNode", object.clone()).await;
        self.chromium.cdp.send(&document.session, "Runtime.releaseObject", object);
        Ok(described?["node"].take())
    }

    /// Records what the agent is told of this tab, and returns what it was told before.
    pub fn record_shown(&self, reading: &Arc<PageReading>) -> Option<Arc<PageReading>> {
        let mut before = None;
        self.change_tab(|tab| before = tab.seen.replace(reading.clone()));
        before
    }

    pub fn seen(&self) -> Option<Arc<PageReading>> {
        self.with_tab(|tab| tab.seen.clone()).ok().flatten()
    }
}

struct PageReader<'a> {
    page: &'a BrowserPage,
    references: &'a mut ElementReferences,
    with_links: bool,
    purpose: ReadingPurpose,
    frames_left: usize,
}

impl PageReader<'_> {
    async fn document(&mut self, document: &Document) -> Result<(String, Vec<PageLine>)> {
        let may_skip_survey =
            self.purpose != ReadingPurpose::Look && self.references.surveys.contains_key(&document.world);
        let unsurveyed = if may_skip_survey { self.lines(document, false).await? } else { None };
        let answer = match unsurveyed {
            Some(answer) => answer,
            None => {
                let survey = self.references.surveys.entry(document.world.clone()).or_default();
                // A page whose markup is too large to be asked for is still read. Any other error comes again then.
                if let Err(error) = survey.update(self.page, document, !may_skip_survey).await
                    && error.is::<PageStuck>()
                {
                    return Err(error);
                }
                self.lines(document, true).await?.context("the page gave no reading")?
            }
        };
        let mut lines = Vec::with_capacity(answer.lines.len());
        for line in answer.lines {
            let frame = (line.role == "iframe").then_some(line.reference);
            let depth = line.depth + 1;
            lines.push(line);
            if let Some(owner) = frame {
                let inner =
                    timeout(FRAME_TIMEOUT, Box::pin(self.frame(document, owner))).await.ok().and_then(Result::ok);
                let inner =
                    inner.unwrap_or_else(|| vec![PageLine::note("This frame is loading, stuck, or one too many.")]);
                lines.extend(inner.into_iter().map(|line| PageLine { depth: line.depth + depth, ..line }));
            }
        }
        Ok((answer.title, lines))
    }

    /// Returns `None` if the document needs a survey first.
    async fn lines(&mut self, document: &Document, is_surveyed: bool) -> Result<Option<ReadResponse>> {
        // A whole block of refs is reserved until the script says how many it used. If it never answers, it may still
        // have used them.
        let first = self.references.last + 1;
        let references = &mut *self.references;
        references.last += REFERENCE_BLOCK;
        references.blocks.push((first..first + REFERENCE_BLOCK, document.clone()));
        let watch = if self.purpose == ReadingPurpose::Wait { "reportNextChange(), " } else { "" };
        let script = format!("{watch}needsSurvey({is_surveyed}) ? 'null' : read({first}, {})", self.with_links);
        let json = self.page.evaluate(document, &script, true).await;
        if json.is_err() && !self.page.chromium.state.borrow().documents.values().any(|open| open == document) {
            references.last -= REFERENCE_BLOCK;
            references.blocks.pop();
        }
        let answer: Option<ReadResponse> = serde_json::from_str(str_or_empty(&json?))?;
        let next = answer.as_ref().map_or(first, |answer| answer.next);
        references.last = next - 1;
        references.blocks.pop();
        match references.blocks.last_mut() {
            Some((block, last)) if block.end == first && last == document => block.end = next,
            _ => references.blocks.extend((next > first).then(|| (first..next, document.clone()))),
        }
        Ok(answer)
    }

    async fn frame(&mut self, parent: &Document, owner: u64) -> Result<Vec<PageLine>> {
        self.frames_left = self.frames_left.checked_sub(1).context("too many frames")?;
        let node = self.page.describe(parent, owner).await?;
        let document = self
            .page
            .chromium
            .state
            .borrow()
            .documents
            .get(str_or_empty(&node["frameId"]))
            .cloned()
            .context("no document")?;
        self.references.owners.insert(document.frame.clone(), owner);
        Ok(self.document(&document).await?.1)
    }
}
