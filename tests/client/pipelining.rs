//! Many requests in flight, waited on or awaited.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use paddock::client::op::{Create, Delete, Exists, GetData, SetData};
use paddock::client::{Client, ErrorCode, Event, State, Watcher};

use crate::fixture::{Chroot, Direction, assert_fails, next};
use crate::support::PATIENCE;

struct Task<F>(F);

impl<F: Fn()> Wake for Task<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn waker(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    Arc::new(Task(on_wake)).into()
}

fn signal() -> (Waker, mpsc::Receiver<()>) {
    let (sender, woken) = mpsc::channel();
    (waker(move || _ = sender.send(())), woken)
}

/// Polls again only when woken.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, (waker, woken)) = (pin!(future), signal());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => next(&woken),
        }
    }
}

#[test]
fn requests_are_executed_in_the_order_they_were_made() {
    let client = Chroot::new().connect();
    client.create("/a", "").unwrap();
    let pair = |n: i32| {
        let set = client.submit(SetData::new("/a", n.to_string()).if_version(n));
        (n, set, client.submit(GetData::new("/a")))
    };
    for (n, set, get) in Vec::from_iter((0..2000).map(pair)).into_iter().rev() {
        assert_eq!(get.wait(), Ok((n.to_string().into(), set.wait().unwrap())));
    }
}

#[test]
fn threads_that_share_a_client_each_get_their_own_results() {
    let client = Chroot::new().connect();
    thread::scope(|scope| {
        for (thread, client) in vec![client; 4].into_iter().enumerate() {
            scope.spawn(move || {
                for path in (0..100).map(|n| format!("/{thread}-{n}")) {
                    assert_eq!(client.create(&path, "").unwrap().path, path);
                }
            });
        }
    });
}

#[test]
fn more_bytes_can_be_submitted_than_may_be_unanswered() {
    let client = Chroot::new().connect();
    let submit = |_| client.submit(SetData::new("/no", vec![0; 1_000_000]));
    for pending in Vec::from_iter((0..48).map(submit)) {
        assert_fails(pending.wait(), ErrorCode::NoNode, "setData", "/no");
    }
}

#[test]
fn dropping_a_pending_request_does_not_cancel_it() {
    let client = Chroot::new().connect();
    drop(client.submit(Create::new("/a")));
    assert!(client.exists("/a").unwrap().is_some());
}

#[test]
fn a_wait_that_times_out_can_be_resumed() {
    let (proxy, client) = Chroot::new().connect_through_proxy();
    proxy.stall(Direction::Replies);
    let pending = client.submit(Create::new("/a"));
    let pending = pending.wait_timeout(Duration::from_millis(10)).unwrap_err();
    proxy.restore();
    assert_eq!(pending.wait_timeout(PATIENCE).unwrap().unwrap().path, "/a");
}

#[test]
fn results_and_errors_can_be_awaited() {
    let client = Chroot::new().connect();
    block_on(async {
        let stat = client.submit(Create::new("/a").data("data")).await.unwrap().stat;
        assert_eq!(client.submit(GetData::new("/a")).await, Ok(("data".into(), stat)));
        assert_fails(client.submit(Delete::new("/no")).await, ErrorCode::NoNode, "delete", "/no");
    });
}

#[test]
fn a_future_wakes_the_task_that_polled_it_last() {
    let (proxy, client) = Chroot::new().connect_through_proxy();
    proxy.stall(Direction::Replies);
    let mut future = pin!(client.submit(Exists::new("/no")));
    let mut poll = |waker| future.as_mut().poll(&mut Context::from_waker(waker));
    let ((first, first_woken), (last, last_woken)) = (signal(), signal());
    assert!(poll(&first).is_pending() && poll(&last).is_pending());
    proxy.restore();
    next(&last_woken);
    assert_eq!(poll(&last), Poll::Ready(Ok(None)));
    assert!(first_woken.try_recv().is_err());
}

/// Leaves `waker` as the only trace of a task that awaited a request.
fn abandon_request(client: &Client, waker: Waker) {
    let future = pin!(client.submit(Exists::new("/")));
    assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
}

/// Once an executor has shut down, the waker is what keeps a task alive.
#[test]
fn a_waker_may_hold_the_last_clone() {
    let (proxy, client) = Chroot::new().connect_through_proxy();
    let (watcher, states) = Watcher::channel();
    client.watch_state(&watcher);
    proxy.stall(Direction::Replies);
    let own = client.clone();
    abandon_request(&client, waker(move || _ = own.state()));
    drop(client);
    proxy.restore();
    assert_eq!([next(&states), next(&states)], [State::Connected, State::Closed].map(Event::State));
}

#[test]
fn a_waker_that_panics_does_not_end_the_client() {
    let (proxy, client) = Chroot::new().connect_through_proxy();
    proxy.stall(Direction::Replies);
    abandon_request(&client, waker(|| panic!("on purpose")));
    proxy.restore();
    assert_eq!(client.exists("/no"), Ok(None));
}
