use crate::membership::{MemberId, Membership};

const THREE: &str = "server.1=a:2888:3888:participant;0.0.0.0:2181\n\
                     server.2=[2001:db8::2]:2888:3888:participant;[::1]:2181\n\
                     server.10=c:2888:3888:observer\n\
                     version=10000000a";

fn three() -> Membership {
    THREE.parse().unwrap()
}

fn ids(membership: Option<Membership>) -> Option<Vec<u32>> {
    membership.map(|membership| membership.members.keys().map(|id| id.0).collect())
}

#[test]
fn the_text_is_zookeepers() {
    assert_eq!(three().to_string(), THREE);
    assert_eq!(three().version, 0x1_0000_000a);
    assert_eq!(Vec::from_iter(three().voters()), [MemberId(1), MemberId(2)]);
    assert_eq!(three().members[&MemberId(2)].host, "2001:db8::2");
}

#[test]
fn bad_text_is_refused_and_not_quoted() {
    let lines = |count, host: &str| -> String {
        (0..count).map(|id| format!("server.{id}={host}{id}:1:2\n")).collect()
    };
    assert!(lines(255, "host").parse::<Membership>().is_ok());
    for (text, cause) in [
        ("", "needs a member"),
        ("server.1=a:1:2:observer", "needs a member"),
        ("server.2147483648=a:1:2", "a member's id"),
        ("server.1=a\u{1b}:1:2", "a host is"),
        ("server.1=a:1:2\n\u{1b}=1", "line 2: expected server.N"),
        ("server.1=::1:1:2", "in brackets"),
        ("server.1=a:1:1", "differ from the election port"),
        ("server.1=a:1:2\nversion=z", "hexadecimal"),
        (&lines(1, &"h".repeat(253)), "a host is"),
        (&lines(256, "host"), "at most 255"),
        (&lines(255, &"h".repeat(105)), "under 32 KiB"),
    ] {
        let error = text.parse::<Membership>().unwrap_err();
        assert!(error.contains(cause) && !error.contains('\u{1b}'), "{error}");
    }
}

#[test]
fn mutated_text_is_refused_or_reads_back_the_same() {
    let mut rng = fastrand::Rng::with_seed(1);
    let alphabet: Vec<_> = "[]:;=,.|%\\\n\r 019-+aé\0".chars().collect();
    for _ in 0..20_000 {
        let mut text: Vec<_> = THREE.chars().collect();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..text.len() - 2);
            text.splice(at..at + rng.usize(..3), rng.choice(&alphabet).copied());
        }
        let text = String::from_iter(text);
        let line = text.lines().next().unwrap();
        let changed = [three().reconfigured("", "", &text), three().reconfigured(line, "", "")];
        for membership in changed.into_iter().flatten().chain(text.parse()) {
            assert_eq!(membership.to_string().parse(), Ok(membership), "{text:?}");
        }
    }
}

#[test]
fn members_leave_and_then_join() {
    let change = |joining, leaving| three().reconfigured(joining, leaving, "");
    assert_eq!(ids(change("server.4=d:1:2;3, 5=e:1:2;3", "1, 10")), Some(vec![2, 4, 5]));
    assert_eq!(change("", "7,-1,99999999999"), Some(three()));
    let promoted = change("server.10=c:2888:3888;2181", "10").unwrap();
    assert_eq!((promoted.voters().count(), promoted.version), (3, three().version));
    for (joining, leaving) in [
        ("server.4=d:1:2", ""),
        ("server.4=d:1;3", ""),
        ("server.4=A:2888:3888;2181", ""),
        ("server.4=a:1:2;a:2888", ""),
        ("d:1:2;3", ""),
        ("", "one"),
        ("", "1,2"),
    ] {
        assert_eq!(change(joining, leaving), None, "{joining} {leaving}");
    }
}

#[test]
fn a_whole_list_overrules_the_rest() {
    let replace = |members| three().reconfigured("nonsense", "1", members);
    assert_eq!(ids(replace("server.1=a:1:2,server.7=b:1:2;3")), Some(vec![1, 7]));
    assert_eq!(replace("server.1=a:1:2\nversion=5").unwrap().version, three().version);
    for members in ["1=a:1:2", "server.1=a:1:2,group.1=1", "server.1=a:1:2,server.2=a:1:3", ","] {
        assert_eq!(replace(members), None, "{members}");
    }
}
