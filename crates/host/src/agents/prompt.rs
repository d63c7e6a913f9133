//! A prompt, and the content that an agent is sent for it.

use std::path::PathBuf;

use agent_client_protocol::v1::schema::ContentBlock;

use super::{Worker, pictures};

/// What a worker is to be told.
pub(crate) struct Prompt {
    pub words: String,
    pub pictures: Vec<PathBuf>,
}

/// A prompt as the agent takes it.
pub(crate) struct PromptContent {
    pub(super) blocks: Vec<ContentBlock>,
    /// What the user should know about the pictures that are left out, each worded to follow the task's id.
    pub notices: Vec<String>,
}

impl Worker {
    /// Puts a prompt's pictures beside its words. One that the model cannot be shown is left out, and stays a file.
    pub async fn content_of(&self, Prompt { words, pictures }: Prompt) -> PromptContent {
        let mut content = PromptContent { blocks: vec![words.into()], notices: Vec::new() };
        for path in pictures {
            let why = match pictures::as_content(&path).await {
                Ok(_) if !self.takes_pictures => format!("the worker {} takes no pictures", self.name),
                Ok(block) => {
                    content.blocks.push(block);
                    continue;
                }
                Err(error) => format!("it cannot be read as a picture ({error})"),
            };
            let name = path.file_name().unwrap_or_default().display();
            content.notices.push(format!("has {name} only as a file, because {why}"));
        }
        content
    }
}
