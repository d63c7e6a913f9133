//! The part of Settings that turns on notifications in the browser that shows it.

use maud::{Markup, html};
use tieline_core::Refusal;

use super::{forms::BrowserNotifierForm, frame::PageContext};
use crate::events::notify::PushKey;

/// `shows_words` is `None` unless this browser is notified already. The script fills in the browser's subscription.
pub(super) async fn form(context: &PageContext, shows_words: Option<bool>) -> Result<Markup, Refusal> {
    let key = PushKey::of(&context.call.hub).await?;
    let form = context.form_with_id::<BrowserNotifierForm>("notify-browser", html! {
        label.check {
            input type="checkbox" name="shows_words" value="true" checked[shows_words == Some(true)];
            "Show a task's words in this browser's notifications"
        }
        div.buttons { button.primary[shows_words.is_none()] { @if shows_words.is_none() { "Notify this browser" } @else { "Save for this browser" } } }
    });
    Ok(html! { div #push hidden data-needs-script data-push-key=(key.public) { (form) } })
}
