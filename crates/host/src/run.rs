//! Runs a host: its link to the hub beside the dispatcher that acts on what comes down.

use anyhow::Result;
use tieline_core::Name;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::{dispatch::Dispatcher, host::Host, hub_address::HubAddress, link};

/// Takes work from the hub until `stop`, or until the hub turns this machine away. `linked` gets the machine's name when
/// the link is first up. The caller makes sure that only one process runs a home's host.
pub async fn run(host: &Host, hub: HubAddress, linked: oneshot::Sender<Name>, stop: CancellationToken) -> Result<()> {
    let (input_sender, input_receiver) = mpsc::unbounded_channel();
    let (trouble_sender, trouble_receiver) = watch::channel(None);
    let dispatcher = Dispatcher::new(host)?;
    let stop = stop.child_token();
    let linking = async {
        let _stop_with_the_link = stop.clone().drop_guard();
        let keeping_up = link::stay_linked(host, &hub, input_sender, trouble_receiver, linked);
        stop.run_until_cancelled(keeping_up).await.unwrap_or(Ok(()))
    };
    let dispatching = async {
        let _stop_with_the_dispatcher = stop.clone().drop_guard();
        dispatcher.run(input_receiver, trouble_sender, &stop).await
    };
    let (link_result, dispatch_result) = tokio::join!(linking, dispatching);
    link_result.and(dispatch_result)
}
