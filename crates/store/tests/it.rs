//! One suite, run on SQLite and on PostgreSQL.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use sqlx::Connection;
use tempfile::TempDir;
use tieline_core::*;
use tieline_store::{
    DatabaseLocation, Error, HostStore, HubStore,
    hub::{Credential, DerivedToken, EventFilter, HookRecord, ListenerId, Replica, ReplicaId},
};
use tieline_testkit::{postgres, within};

const ACCOUNT: AccountId = AccountId::FIRST;
const REPLICA: ReplicaId = ReplicaId(1);
const EVERYTHING: EventFilter =
    EventFilter { kinds: &[EventKind::Message, EventKind::Question], machine: None, task: None };

macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                let folder = super::TempDir::with_prefix("a b%20?#").unwrap();
                super::$test(super::DatabaseLocation::Sqlite(folder.path().join("hub.db"))).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() {
                super::$test(super::postgres().await.parse().unwrap()).await;
            }
        }
    )+};
}

on_both!(
    stores_that_start_together_migrate_once,
    a_database_from_a_newer_version_is_refused,
    a_name_is_unique_among_live_credentials,
    keys_and_words_are_remembered_for_as_long_as_asked,
    racing_senders_of_one_key_store_one_send,
    mirroring_twice_changes_nothing,
    a_cursor_misses_nothing_while_writers_race,
    listeners_follow_their_credential_and_agent_control,
    a_hook_stores_each_call_once,
    a_copy_has_every_table,
    a_late_repeat_of_a_pass_replaces_what_it_gave_before,
);

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn credential(id: &str, called: &str) -> Credential {
    let hash = format!("hash {id}");
    Credential {
        id: id.into(),
        account: ACCOUNT,
        name: name(called),
        scope: Scope::App,
        hash,
        created: Timestamp::UNIX_EPOCH,
    }
}

fn order() -> (Order, Receipt) {
    let order = Order::Request {
        after: Vec::new(),
        choices: Vec::new(),
        base: None,
        files: Vec::new(),
        text: "한글 \0 😀".into(),
        repo: None,
        project: None,
        priority: Priority::Normal,
        attempts: None,
    };
    let receipt = Receipt::bare(order.new_id(rand::random()), SendState::Queued);
    (order, receipt)
}

fn event(id: i64) -> Event {
    Event::new(id, Timestamp::UNIX_EPOCH, tieline_core::EventBody::Message { text: "\0".into(), stream: None })
}

async fn execute(location: &DatabaseLocation, sql: &'static str) {
    let url = match location {
        DatabaseLocation::Sqlite(path) => format!("sqlite://{}", url::Url::from_file_path(path).unwrap().path()),
        DatabaseLocation::Postgres(url) => url.clone(),
    };
    sqlx::query(sql).execute(&mut sqlx::AnyConnection::connect(&url).await.unwrap()).await.unwrap();
}

async fn with_machines(location: &DatabaseLocation, machines: &[&str]) -> HubStore {
    let store = HubStore::open(location).await.unwrap();
    for machine in machines {
        store.see_machine(ACCOUNT, &name(machine), &Default::default(), Timestamp::now()).await.unwrap();
    }
    store
}

async fn stores_that_start_together_migrate_once(location: DatabaseLocation) {
    for store in join_all((0..6).map(|_| HubStore::open(&location))).await {
        assert_eq!(store.unwrap().head(ACCOUNT).await.unwrap(), 0);
    }
}

async fn a_database_from_a_newer_version_is_refused(location: DatabaseLocation) {
    HubStore::open(&location).await.unwrap().close().await;
    execute(&location, "INSERT INTO migrations SELECT MAX(version) + 1 FROM migrations").await;
    assert!(matches!(HubStore::open(&location).await, Err(Error::TooNew { found, known }) if found == known + 1));
}

async fn a_name_is_unique_among_live_credentials(location: DatabaseLocation) {
    let store = HubStore::open(&location).await.unwrap();
    let phone = name("phone");
    let now = Timestamp::now();
    let first = credential("1", "phone");
    let second = credential("2", "phone");
    assert!(store.add_credential(&first).await.unwrap() && !store.add_credential(&second).await.unwrap());
    assert!(!store.replace_token(ACCOUNT, &phone, Scope::Owner, "replaced").await.unwrap());
    assert!(store.replace_token(ACCOUNT, &phone, Scope::App, "replaced").await.unwrap());
    assert_eq!(store.rotate(ACCOUNT, &phone, "rotated", now).await.unwrap().as_deref(), Some("replaced"));
    assert!(!store.is_live(&first).await.unwrap() && store.knows_token("replaced").await.unwrap());
    assert_eq!(store.credentials(ACCOUNT).await.unwrap(), [Credential { hash: "rotated".into(), ..first }]);

    store.add_account(&name("second"), None).await.unwrap();
    assert!(
        !store.revoke(AccountId(2), &phone, now).await.unwrap() && store.revoke(ACCOUNT, &phone, now).await.unwrap()
    );
    assert!(store.credential("rotated").await.unwrap().is_none() && store.knows_token("rotated").await.unwrap());
    assert!(store.add_credential(&second).await.unwrap());
    assert_eq!(store.credentials(ACCOUNT).await.unwrap(), [second]);
}

async fn keys_and_words_are_remembered_for_as_long_as_asked(location: DatabaseLocation) {
    let store = with_machines(&location, &["box"]).await;
    let sender = credential("1", "a");
    let stranger = credential("2", "b");
    let machine = name("box");
    let key = "k".parse().unwrap();
    let (order, receipt) = order();
    let then = Timestamp::from_second(1000).unwrap();
    store.add_credential(&sender).await.unwrap();
    let mut tx = store.begin_send(&sender, then).await.unwrap();
    let send = tx.add(&machine, &order, Some(&key), &receipt, Default::default()).await.unwrap();
    tx.bind_key(&key, &receipt.send).await.unwrap();
    tx.commit().await.unwrap();

    let before = then - Duration::from_millis(1);
    for (who, since, expected) in [(&sender, before, Some(&send)), (&sender, then, None), (&stranger, before, None)] {
        let mut tx = store.begin_send(who, Timestamp::now()).await.unwrap();
        assert_eq!(tx.by_key(&key, since).await.unwrap().as_ref(), expected);
        assert_eq!(tx.by_words(&order.fingerprint(), &machine, since).await.unwrap().as_ref(), expected);
    }
    let outbox = store.outbox(ACCOUNT, &machine, 0, 10).await.unwrap();
    let outbox: Vec<_> = outbox
        .into_iter()
        .map(|unconfirmed| (unconfirmed.seq, unconfirmed.id, unconfirmed.order, unconfirmed.from.name))
        .collect();
    assert_eq!(outbox, [(send.seq, receipt.send.clone(), order, sender.name.to_string())]);
    assert_eq!(store.send(AccountId(2), &receipt.send).await.unwrap(), None);
}

async fn racing_senders_of_one_key_store_one_send(location: DatabaseLocation) {
    let stores = [with_machines(&location, &["box"]).await, HubStore::open(&location).await.unwrap()];
    let race = |store: HubStore| {
        tokio::spawn(async move {
            let sender = credential("1", "a");
            let key = "k".parse().unwrap();
            let (order, receipt) = order();
            let mut tx = store.begin_send(&sender, Timestamp::now()).await.unwrap();
            if tx.by_key(&key, Timestamp::UNIX_EPOCH).await.unwrap().is_none() {
                tx.add(&name("box"), &order, Some(&key), &receipt, Default::default()).await.unwrap();
                tx.bind_key(&key, &receipt.send).await.unwrap();
                tx.commit().await.unwrap();
            }
        })
    };
    for joined in join_all(stores.iter().cycle().take(16).cloned().map(race)).await {
        joined.unwrap();
    }
    assert_eq!(stores[0].outbox(ACCOUNT, &name("box"), 0, 100).await.unwrap().len(), 1);
}

async fn mirroring_twice_changes_nothing(location: DatabaseLocation) {
    let store = with_machines(&location, &["box", "other"]).await;
    let sender = credential("1", "a");
    let machine = name("box");
    let (order, receipt) = order();
    let mut tx = store.begin_send(&sender, Timestamp::now()).await.unwrap();
    tx.add(&machine, &order, None, &receipt, Default::default()).await.unwrap();
    tx.commit().await.unwrap();

    let confirms =
        |id, state| Event { receipt: Some(Receipt::new(receipt.send.clone(), state, TaskId(1))), ..event(id) };
    store.mirror(ACCOUNT, &name("other"), 0, &[confirms(1, SendState::Refused)], Timestamp::now()).await.unwrap();
    assert_eq!(store.outbox(ACCOUNT, &machine, 0, 10).await.unwrap().len(), 1, "only its own machine confirms a send");

    let events = [confirms(1, SendState::Pending), confirms(2, SendState::Delivered), event(3)];
    for batch in [&events[..2], &events[..], &events[..1]] {
        store.mirror(ACCOUNT, &machine, 0, batch, Timestamp::now()).await.unwrap();
    }
    let mirrored = store.events_after(ACCOUNT, &EVERYTHING, 0, 10).await.unwrap();
    assert_eq!(mirrored.into_iter().skip(1).map(|row| row.value).collect::<Vec<_>>(), events);
    assert_eq!(store.send(ACCOUNT, &receipt.send).await.unwrap().unwrap().receipt.state, SendState::Delivered);
    assert!(store.outbox(ACCOUNT, &machine, 0, 10).await.unwrap().is_empty());

    for seq in [5, 3] {
        store.advance_bookmark(&sender, "feed", seq).await.unwrap();
    }
    assert_eq!(store.bookmark(&sender, "feed").await.unwrap(), Some(5));
}

async fn a_cursor_misses_nothing_while_writers_race(location: DatabaseLocation) {
    let machines = ["a", "b", "c", "d"];
    let store = with_machines(&location, &machines).await;
    // On PostgreSQL the reader is another hub, which hears only by NOTIFY.
    let reader = if let DatabaseLocation::Postgres(_) = location {
        HubStore::open(&location).await.unwrap()
    } else {
        store.clone()
    };
    let mut changes = reader.watch_events(ACCOUNT);
    for machine in machines {
        let store = store.clone();
        tokio::spawn(async move {
            for id in 1..=50 {
                store.mirror(ACCOUNT, &name(machine), id - 1, &[event(id)], Timestamp::now()).await.unwrap();
            }
        });
    }
    let mut cursor = 0;
    let mut seen = Vec::new();
    while seen.len() < 200 {
        within("a wake-up", changes.changed()).await;
        for row in reader.events_after(ACCOUNT, &EVERYTHING, cursor, 1000).await.unwrap() {
            cursor = row.seq;
            seen.push((row.machine, row.value.id));
        }
    }
    seen.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(seen, machines.iter().flat_map(|machine| (1..=50).map(|id| (name(machine), id))).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_host_store_keeps_only_what_commits_and_tells_other_processes() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("host.db");
    let host = HostStore::open(&path).await.unwrap();
    let other_process = HostStore::open(&path).await.unwrap();
    let mut changes = host.watch_events().unwrap();
    let send = order().1.send;
    for commits in [false, true] {
        let mut tx = other_process.begin().await.unwrap();
        assert!(tx.take_send(&send).await.unwrap());
        tx.append(&event(1)).await.unwrap();
        if commits {
            tx.commit().await.unwrap();
        }
    }
    other_process.announce();
    within("a wake-up", changes.changed()).await;
    assert_eq!(host.events_after(0, 10).await.unwrap(), [event(1)]);
    assert!(!host.begin().await.unwrap().take_send(&send).await.unwrap());
}

async fn listeners_follow_their_credential_and_agent_control(location: DatabaseLocation) {
    let store = HubStore::open(&location).await.unwrap();
    let app = credential("1", "app");
    store.add_credential(&app).await.unwrap();
    let listener = |id: &str, credential: Option<&str>| ListenerId {
        account: ACCOUNT,
        id: id.into(),
        credential: credential.map(Into::into),
    };
    let subscription = listener("sub", Some("1"));
    let notifier = listener("ntfy", None);
    let active = async || store.claim_listeners(REPLICA).await.unwrap().len();
    for listener in [&subscription, &notifier] {
        store.put_listener(&app, listener, &"first", &0).await.unwrap();
    }
    store.put_progress(REPLICA, &subscription, &7).await.unwrap();
    store.put_listener(&app, &subscription, &"renewed", &0).await.unwrap();
    assert!(!store.remove_listener(&subscription, Some(&"first")).await.unwrap());
    assert_eq!(store.listeners(ACCOUNT, Some("1")).await.unwrap(), [("sub".to_owned(), "renewed".to_owned(), 7)]);

    store.set_agent_control(ACCOUNT, false).await.unwrap();
    assert_eq!((active().await, store.listener::<String, i64>(REPLICA, &subscription).await.unwrap()), (1, None));
    store.set_agent_control(ACCOUNT, true).await.unwrap();
    assert_eq!(active().await, 2);

    let mut changes = store.watch_listeners(ACCOUNT);
    store.revoke(ACCOUNT, &app.name, Timestamp::UNIX_EPOCH).await.unwrap();
    within("the wake-up", changes.changed()).await;
    store.put_listener(&app, &subscription, &"too late", &0).await.unwrap();
    assert!(store.remove_listener(&notifier, None::<&()>).await.unwrap());
    assert_eq!(active().await, 0);
}

async fn a_hook_stores_each_call_once(location: DatabaseLocation) {
    let store = HubStore::open(&location).await.unwrap();
    let hook = |id: &str| HookRecord {
        id: id.into(),
        account: ACCOUNT,
        name: name("github"),
        secret: "secret".into(),
        is_private: false,
    };
    assert_eq!([store.add_hook(&hook("a")).await.unwrap(), store.add_hook(&hook("b")).await.unwrap()], [true, false]);
    let found = store.hook("a").await.unwrap().unwrap();
    let added = join_all(
        ["same", "same", "other", "same"]
            .iter()
            .map(|identity| store.add_hook_event(&found, identity, identity, Timestamp::now())),
    )
    .await;
    assert_eq!(added.into_iter().filter(|added| *added.as_ref().unwrap()).count(), 2);
    assert_eq!(store.hook_events_after::<String>(ACCOUNT, 0, 10).await.unwrap().len(), 2);
    assert!(store.remove_hook(ACCOUNT, &found.name).await.unwrap() && store.hooks(ACCOUNT).await.unwrap().is_empty());
}

async fn a_late_repeat_of_a_pass_replaces_what_it_gave_before(location: DatabaseLocation) {
    let store = with_machines(&location, &["box"]).await;
    let start = Timestamp::now();
    let holder = credential("box", "box");
    let minute = Duration::from_secs(60);
    let token = |hash: &str| DerivedToken {
        hash: hash.into(),
        kind: "refresh",
        expires: start + 9999 * minute,
        doc: ().into(),
    };
    store.add_derived_token(&holder, token("first"), start).await.unwrap();
    for (hash, successor, minutes, works) in [
        ("first", "a", 0, true),
        ("first", "b", 9, true),
        ("a", "a2", 60, true),
        ("b", "b2", 600, true),
        ("first", "none", 601, false),
        // Days later, as after a lost answer, and again from a parallel session.
        ("a", "late", 6000, true),
        ("a", "later", 6001, true),
        ("a2", "none", 6002, false),
        ("late", "late2", 6003, true),
        ("later", "later2", 6004, true),
    ] {
        let rotated =
            store.rotate_derived_token(hash, &holder, &[token(successor)], 10 * minute, start + minutes * minute).await;
        assert_eq!(rotated.unwrap(), works, "{hash} after {minutes} minutes");
    }
}

/// A table that a migration adds and a copy leaves out would be missing from every backup.
async fn a_copy_has_every_table(location: DatabaseLocation) {
    let folder = TempDir::new().unwrap();
    let source = with_machines(&location, &["box"]).await;
    for page in 0..5 {
        let events: Vec<_> = (1..=101).map(|id| event(page * 101 + id)).collect();
        source.mirror(ACCOUNT, &name("box"), page * 101, &events, Timestamp::now()).await.unwrap();
    }
    let path = folder.path().join("copy.db");
    let target = HubStore::open(&DatabaseLocation::Sqlite(path.clone())).await.unwrap();
    assert_eq!(target.replace_with(&source).await.unwrap().events, 505);
    let read =
        async |store: &HubStore| format!("{:?}", store.events_after(ACCOUNT, &EVERYTHING, 0, 1000).await.unwrap());
    assert_eq!(read(&target).await, read(&source).await);
    assert!(matches!(
        target.mirror(ACCOUNT, &name("box"), 506, &[event(507)], Timestamp::now()).await,
        Err(Error::Restored)
    ));

    let mut connection = sqlx::AnyConnection::connect(&format!("sqlite://{}", path.display())).await.unwrap();
    let query = sqlx::query_scalar(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'migrations' ORDER BY name",
    );
    let tables: Vec<String> = query.fetch_all(&mut connection).await.unwrap();
    let mut copied = HubStore::TABLES;
    copied.sort();
    assert_eq!(tables, copied);
}

#[tokio::test]
async fn a_listener_is_one_living_replicas_alone() {
    let store = HubStore::open(&postgres().await.parse().unwrap()).await.unwrap();
    let app = credential("1", "app");
    let listener = ListenerId { account: ACCOUNT, id: "ntfy".into(), credential: None };
    let other = ReplicaId(2);
    store.put_listener(&app, &listener, &"terms", &0).await.unwrap();
    let membership = store.join(&Replica { id: REPLICA, address: String::new() }).await.unwrap();
    let claims = async |replica| store.claim_listeners(replica).await.unwrap().len();
    assert_eq!([claims(REPLICA).await, claims(other).await], [1, 0]);
    assert!(!store.put_progress(other, &listener, &1).await.unwrap());
    membership.leave().await;
    assert_eq!(claims(other).await, 1);
    assert!(!store.put_progress(REPLICA, &listener, &1).await.unwrap());
}
