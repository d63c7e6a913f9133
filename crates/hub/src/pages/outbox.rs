//! What the owner has sent that its machine has yet to take, so that a page does not offer the same again.

use maud::{Markup, html};
use tieline_core::{Name, Order, QuestionId, Refusal, TaskId, TaskOrRequest};
use tieline_store::hub::UnconfirmedSend;

use super::frame::PageContext;
use crate::tasks::CancelTask;

const SENDS_PER_MACHINE: i64 = 200;

pub(super) struct WaitingSends(Vec<(Name, UnconfirmedSend)>);

impl WaitingSends {
    /// A machine that is well takes a send at once, so only the others are looked at.
    pub async fn load(context: &PageContext, machines: &[&Name]) -> Result<Self, Refusal> {
        let (store, account) = context.store();
        let mut all = Vec::new();
        for &machine in machines {
            if context.online.get(machine).is_none_or(Option::is_some) {
                let sends = store.outbox(account, machine, 0, SENDS_PER_MACHINE).await?;
                all.extend(sends.into_iter().map(|send| (machine.clone(), send)));
            }
        }
        Ok(Self(all))
    }

    fn find(&self, machine: &Name, is_wanted: impl Fn(&Order) -> bool) -> Option<&UnconfirmedSend> {
        self.0.iter().rfind(|(to, send)| to == machine && is_wanted(&send.order)).map(|(_, send)| send)
    }

    pub fn has_any_for(&self, machine: &Name) -> bool {
        self.find(machine, |_| true).is_some()
    }

    pub fn answer_to(&self, machine: &Name, id: QuestionId) -> Option<&UnconfirmedSend> {
        self.find(machine, |order| matches!(order, Order::Answer { question, .. } if *question == id))
    }

    /// Returns the last send that will change a task's state.
    pub fn order_for(&self, machine: &Name, id: TaskId) -> Option<&UnconfirmedSend> {
        self.find(machine, |order| match order {
            Order::Followup { task, .. } | Order::Cancel { task } | Order::Stop { task } => {
                *task == TaskOrRequest::Task(id)
            }
            Order::Discard { task, .. } | Order::Check { task } => *task == id,
            _ => false,
        })
    }
}

/// Says that a send waits for its machine, and offers to take it back. `what` names the send.
pub(super) fn waiting_notice(context: &PageContext, machine: &Name, send: &UnconfirmedSend, what: &str) -> Markup {
    html! {
        div.buttons.waits {
            span.quiet { (what) " is waiting for " (machine) "." }
            @if send.is_held { (context.form::<CancelTask>(&[("send", &send.id)], html! { button { "Take back" } })) }
        }
    }
}

pub(super) fn waiting_order(context: &PageContext, machine: &Name, send: &UnconfirmedSend) -> Markup {
    let what = match send.order {
        Order::Followup { .. } => "Your follow-up",
        Order::Discard { undo: false, .. } => "Your order to discard it",
        Order::Discard { .. } => "Your order to bring it back",
        Order::Cancel { .. } => "Your order to cancel it",
        Order::Stop { .. } => "Your order to stop it",
        _ => "Your order to check it",
    };
    waiting_notice(context, machine, send, what)
}
