use super::*;

const USERS: &str = "Server { M required user_super=\"a\"; N optional user_ann=\"b\" x=y; };";

fn load_with_jaas(jaas: &str, lines: &str) -> Result<Config, String> {
    let first = "clientPort=1\njava.security.auth.login.config=file:DIR/jaas";
    Directory::new().with("jaas", jaas).load(&format!("{first}\n{lines}"))
}

#[test]
fn users_come_from_the_servers_section_alone() {
    let jaas = format!(
        "{USERS} Other {{ M required user_bob=c; }}; Client {{ Krb5LoginModule required; }};"
    );
    let users = |lines| {
        let users = load_with_jaas(&jaas, lines).unwrap().auth.sasl_users;
        users.iter().map(|(user, password)| format!("{user}={password}")).collect::<Vec<_>>()
    };
    assert_eq!(users(""), ["ann=b", "super=a"]);
    assert_eq!(users("SASLAuthenticationProvider.superPassword=z"), ["ann=b", "super=z"]);
    assert_eq!(users("sasl.serverconfig=Other"), ["bob=c"]);
    assert!(load_with_jaas("", "").unwrap().auth.sasl_users.is_empty());
}

#[test]
fn providers_and_super_users_may_be_repeated() {
    let lines = "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n\
                 authProvider.x=org.apache.zookeeper.server.auth.EnsembleAuthenticationProvider\n\
                 superUser=a\nsuperUser.1=b\nsuperUsers=c";
    let auth = load_with_jaas(USERS, lines).unwrap().auth;
    assert_eq!(auth.sasl_super_users, ["a", "b"]);
    assert_eq!(auth.ensemble_names, Some(Vec::new()));
}

#[test]
fn schemes_are_required_as_in_zookeeper() {
    let required = |lines| load_with_jaas(USERS, lines).unwrap().auth.required_schemes.join(",");
    assert_eq!(required("enforce.auth.schemes=sasl"), "");
    assert_eq!(required("enforce.auth.enabled=true\nenforce.auth.schemes=sasl, x509"), "sasl,x509");
    assert_eq!(required("sessionRequireClientSASLAuth=true\nenforce.auth.schemes=ip"), "sasl");
    assert_eq!(required("sessionRequireClientSASLAuth=true\nrequireClientAuthScheme=sasl"), "sasl");
}

#[test]
fn what_cannot_be_given_stops_the_start() {
    let kerberos = |section| format!("\n{section} {{ com.sun.Krb5LoginModule required; }};{USERS}");
    for (jaas, lines, message) in [
        (&*kerberos("Server"), "", "line 2: Paddock does not support Kerberos"),
        (&*kerberos("QuorumLearner"), "", "Kerberos"),
        (USERS, "authProvider.1=com.example.SASLAuthenticationProvider", "this provider"),
        (USERS, "requireClientAuthScheme=sasl", "add sessionRequireClientSASLAuth=true"),
        (USERS, "enforce.auth.enabled=true", "needs enforce.auth.schemes"),
        (USERS, "enforce.auth.enabled=true\nenforce.auth.schemes=key", "\"key\" is not"),
        (USERS, "sasl.serverconfig=Absent", "has no section Absent"),
        ("", "sessionRequireClientSASLAuth=true", "there are no users"),
        ("Server { M required username=a; };", "", "has no user_NAME"),
        ("Server { M required user_a=\"\"; };", "", "an empty password"),
        ("Server { M required user_a=\"${b}\"; };", "", "does not expand"),
    ] {
        assert_refused(load_with_jaas(jaas, lines), message);
    }
}
