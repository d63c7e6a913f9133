//! Carries one viewer's messages between the hub and a task's computer. The host dials both, so neither needs an open port.
//!
//! Each viewer has a connection of its own, so its frames never hold up the link.

use std::time::Duration;

use anyhow::Result;
use futures::{SinkExt, StreamExt, TryStreamExt, future};
use secrecy::ExposeSecret;
use tieline_core::link;
use tokio_tungstenite::tungstenite::{Message, protocol::WebSocketConfig};

use super::ComputerClient;
use crate::hub_address::HubAddress;

/// Returns once both ends are connected. `silence` is how long the hub, which pings, may say nothing.
pub(crate) async fn relay(computer: ComputerClient, hub: &HubAddress, ticket: &str, silence: Duration) -> Result<()> {
    let config = Some(WebSocketConfig::default().read_buffer_size(16 << 10));
    let address = format!("{}/ws", computer.url.replacen("http", "ws", 1));
    let (mut computer_socket, _) = tokio_tungstenite::connect_async_with_config(address, config, true).await?;
    computer_socket
        .send(Message::text(serde_json::json!({ "token": computer.token.expose_secret() }).to_string()))
        .await?;
    let request = hub.request(link::RELAY_PATH)?.with_header(link::TICKET_HEADER, ticket);
    let (hub_socket, _) = tokio_tungstenite::connect_async_with_config(request, config, true).await?;
    tokio::spawn(async move {
        let (mut to_computer, from_computer) = computer_socket.split();
        let (to_hub, mut from_hub) = hub_socket.split();
        let up =
            from_computer.try_filter(|message| future::ready(!message.is_ping() && !message.is_pong())).forward(to_hub);
        let down = async {
            while let Ok(Some(Ok(message))) = tokio::time::timeout(silence, from_hub.next()).await {
                if message.is_text() && to_computer.send(message).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! { _ = up => {}, () = down => {} }
    });
    Ok(())
}
