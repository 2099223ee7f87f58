//! A panic on either admin thread reaches the supervisor, which stops the server.

use super::*;
use crate::config::Config;
use crate::thread::tests::next_failure;
use crate::zookeeper::Task;

fn backend(worker: impl Fn(Task) + Send + Sync + 'static) -> Backend {
    let mut config = Config::in_memory();
    config.super_digest = Some(SUPER_DIGEST.into());
    let mut backend = Backend::new(config, DASHBOARD_KEY.into());
    backend.zookeeper = Some(Box::new(worker));
    backend
}

#[test]
fn a_panic_on_either_thread_is_reported_while_the_port_is_still_open() {
    for (command, thread) in [("ruok", "paddock-admin"), ("snapshot", "paddock-backup")] {
        let rig = Rig::start(Port::Commands, backend(|_| panic!("on purpose")));
        let (status, _) =
            rig.send(&Requester::local(AS_SUPER_USER), &format!("GET /commands/{command}"));
        assert_eq!(status, 500, "{command}");
        assert_eq!(next_failure(&rig.signals), format!("{thread} panicked"));
    }
}

#[test]
fn a_backup_under_way_does_not_hide_a_panic_of_the_admin_thread() {
    let (sender, tasks) = mpsc::channel();
    let worker = move |task| {
        assert_eq!(thread::current().name(), Some("paddock-backup"), "on purpose");
        _ = sender.send(task);
    };
    let rig = Rig::start(Port::Commands, backend(worker));
    let routes = rig.routes.clone();
    let backup = thread::spawn(move || {
        send(routes, &Requester::local(AS_SUPER_USER), "GET /commands/snapshot")
    });
    let _unanswered = tasks.recv_timeout(PATIENCE).unwrap();

    assert_eq!(rig.send(&Requester::local(""), "GET /commands/ruok").0, 500);
    assert!(backup.join().unwrap().1.contains("the server is stopping"));
    assert_eq!(next_failure(&rig.signals), "paddock-admin panicked");
}
