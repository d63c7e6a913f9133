//! A picture of the viewport or of one element, with the refs drawn on.

use std::collections::HashMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::{BrowserPage, lines::PageReading, read::Element};

/// Elements with these roles only hold others, and their boxes would hide what is in them.
const UNMARKED_ROLES: [&str; 6] = ["main", "navigation", "form", "table", "tabpanel", "iframe"];

#[derive(Deserialize)]
pub struct PagePicture {
    /// The picture, in base64.
    pub png: String,
    pub width: u32,
    pub height: u32,
    /// The picture's pixels for one CSS pixel.
    pub scale: f64,
    /// Where the picture starts in its element, of which a part may be off the screen.
    pub left: f64,
    pub top: f64,
    /// The refs that are drawn.
    pub refs: Vec<u64>,
}

impl BrowserPage {
    pub async fn picture(&self, reading: &PageReading, element: Option<&Element>) -> Result<PagePicture> {
        let mut area = None;
        if let Some(Element { document, number, frames }) = element {
            let own = self.run_as_input(document, "pictureArea", json!([number])).await?;
            let [left, top, width, height]: [f64; 4] = serde_json::from_value(own)?;
            let origin = self.frame_origin(frames).await?;
            area = Some([origin[0] + left, origin[1] + top, width, height]);
        }
        let mut by_document = HashMap::<String, (Element, Vec<u64>)>::new();
        for line in reading.lines.iter().filter(|line| line.reference > 0 && !UNMARKED_ROLES.contains(&&*line.role)) {
            if let Ok(marked) = self.element(&format!("e{}", line.reference)).await {
                by_document.entry(marked.document.world.clone()).or_insert((marked, Vec::new())).1.push(line.reference);
            }
        }
        let mut boxes = Vec::new();
        for (Element { document, frames, .. }, numbers) in by_document.into_values() {
            let origin = self.frame_origin(&frames).await?;
            let own: Vec<(u64, f64, f64, f64, f64)> =
                serde_json::from_value(self.run(&document, "boxesOf", json!([numbers])).await?)?;
            boxes.extend(
                own.into_iter().map(|(number, left, top, width, height)| {
                    (number, origin[0] + left, origin[1] + top, width, height)
                }),
            );
        }
        let options = json!({ "format": "png", "optimizeForSpeed": true });
        let viewport = self.call(&self.session()?, "Page.captureScreenshot", options).await?;
        let drawn = self.run(&self.top_document().await?, "drawRefs", json!([viewport["data"], boxes, area])).await?;
        Ok(serde_json::from_value(drawn)?)
    }
}
