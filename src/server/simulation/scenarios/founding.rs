//! A member that has ever belonged to a cluster founds no other by itself.

use super::membership::grown_from_one;
use super::*;

fn assert_nobody_serves(world: &mut World) {
    world.pass(10_000);
    assert!(world.hosts.iter().all(|host| host.mode().is_none()));
}

#[test]
fn the_wiped_first_member_of_an_ensemble_that_grew_waits_for_the_others() {
    let wipes: [fn(&mut World, usize); 2] = [World::wipe, World::remove_raft_folder];
    for settings in [SettingsState::Original, SettingsState::MayBeStale] {
        for wipe in wipes {
            let mut world = grown_from_one(settings);
            (0..3).for_each(|id| world.kill(id));
            wipe(&mut world, 0);
            world.start(0);
            assert_nobody_serves(&mut world);
            if settings == SettingsState::MayBeStale {
                world.kill(0);
                world.update_settings(0);
            }
            (0..3).for_each(|id| world.start(id));
            world.converge(&[0, 1, 2]);
        }
    }
}

#[test]
fn members_that_are_all_wiped_begin_anew_only_when_each_is_initialized() {
    let mut world = World::formed(1, 3);
    (0..3).for_each(|id| world.remove_raft_folder(id));
    world.env.history = Default::default();
    for id in 0..3 {
        (0..3).for_each(|id| world.start(id));
        assert_nobody_serves(&mut world);
        world.kill(id);
        world.hosts[id].initialize();
    }
    world.form();

    // The file is good for one cluster.
    (0..3).for_each(|id| world.remove_raft_folder(id));
    (0..3).for_each(|id| world.start(id));
    assert_nobody_serves(&mut world);
}

#[test]
fn deleting_version_2_as_well_leaves_a_trace_all_the_same() {
    let mut world = World::formed(1, 1);
    world.remove_raft_folder(0);
    world.hosts[0].disk.remove(&["version-2"]);
    world.hosts[0].disk.roots().create_version_folder();
    world.start(0);
    assert_nobody_serves(&mut world);
}

#[test]
fn without_autocreate_the_first_start_needs_the_initialize_file_and_a_joiner_does_not() {
    let mut world = World::new(1, 3, 0);
    world.hosts.iter_mut().for_each(|host| host.ensemble().create_database = false);
    (0..3).for_each(|id| world.start(id));
    assert_nobody_serves(&mut world);
    (0..3).for_each(|id| world.kill(id));
    world.hosts.iter().for_each(|host| host.initialize());
    world.form();
    world.wipe(0);
    world.form();
}

/// This is how an ensemble that has lost its majority is begun again from a survivor's data.
#[test]
fn a_member_that_is_given_data_founds_a_cluster_with_former_members() {
    let mut world = World::formed(1, 3);
    world.wipe(0);
    [1, 2].into_iter().for_each(|id| world.remove_raft_folder(id));
    world.env.history = Default::default();
    let data = world.inherit(0, 50);
    world.env.history.begin_with(data);
    world.form();
    world.connect(2, 4_000);
    world.converge(&[0, 1, 2]);
}
