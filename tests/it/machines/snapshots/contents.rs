//! What a snapshot keeps of each kind of file.

/// Fills /t with what is easy to lose.
pub const ODD_FILES: &str = r#"
    cd /t
    long=$(printf %0200d 0); mkdir -p $long/$long; echo deep > $long/$long/$long
    ln -s $long/$long/$long far; ln $long/$long/$long twin
    echo odd > "$(printf 'not\377utf8 = x\nline')"
    mkfifo pipe; ln -s /etc/passwd out
    echo old > old; touch -d '1960-01-02 03:04:05' old
    echo id > setid; chown 1000:1001 setid; chmod 6755 setid
    mkdir shut; echo in > shut/in; chown -R 7:8 shut; chmod 0 shut/in shut
    chown -h 65534:65534 far
    files set c user.note 'two
lines'; files set a user.note directory
    rm -r b; mkdir b; echo new > b/new; rm a/a
"#;
pub const NOTES: &str = "files get /t/c user.note; files get /t/a user.note";

mod needs_busybox {
    use super::super::*;
    use super::{NOTES, ODD_FILES};

    #[test]
    #[ignore]
    fn owners_modes_links_names_and_attributes_are_kept() {
        let world = World::new();
        let first = machine(&world, &base_with_tool(&world), &[]);
        first.exec(&[], ODD_FILES).ok();
        let fork = machine(&world, &snapshot(&world, &first), &[]);
        assert_eq!(fork.exec(&[], TREE).ok(), first.exec(&[], TREE).ok());
        assert_eq!(fork.exec(&[], NOTES).ok(), "two\nlines\ndirectory");
        let owner = if has_other_users() { "1000:1001" } else { "0:0" };
        assert_eq!(fork.exec(&[], "stat -c '%a %u:%g' /t/setid").ok(), format!("6755 {owner}"));
    }

    #[test]
    #[ignore]
    fn acls_and_file_capabilities_keep_the_machines_ids() {
        let id = if has_other_users() { "e8030000" } else { "00000000" };
        // The owner, one more user, the group, the mask and the others.
        let acl = format!(
            "0200000001000600ffffffff02000400{id}04000400ffffffff10000400ffffffff20000000ffffffff"
        );
        let net_raw = "0100000200200000000000000000000000000000";
        // A machine cannot set a capability, so the file has it from the image.
        let mut tar = tar::Builder::new(Vec::new());
        let capability = hex::decode(net_raw).unwrap();
        tar.append_pax_extensions([("SCHILY.xattr.security.capability", &capability[..])]).unwrap();
        tar.append(&header(EntryType::Regular, "t/c", 0o755, 0), std::io::empty()).unwrap();
        let world = World::new();
        let image = busybox_image(&world, &[tree(), TOOL.clone(), tar.into_inner().unwrap()]);
        let first = machine(&world, &image, &[]);
        first.exec(&[], &format!("files set-hex /t/c system.posix_acl_access {acl}")).ok();
        let get =
            "files get-hex /t/c system.posix_acl_access; files get-hex /t/c security.capability";
        assert_eq!(in_fork(&world, &snapshot(&world, &first), get), format!("{acl}\n{net_raw}"));
    }

    #[test]
    #[ignore]
    fn holes_are_not_filled_and_sockets_are_left_out() {
        let world = World::new();
        let first = machine(&world, &base_with_tool(&world), &[]);
        let make =
            "cd /t; echo start > holes; echo middle | dd of=holes bs=1M seek=4000 status=none
            truncate -s 9G holes; truncate -s 1G hollow
            rm c; files socket c; mkdir run; files socket run/socket";
        first.exec(&[], make).ok();
        let look =
            "cd /t; head -n1 holes; dd if=holes bs=1M skip=4000 count=1 status=none | head -n1
            stat -c %s holes hollow; test $(du -sk . | cut -f1) -lt 1000; echo *; ls -A run";
        assert_eq!(
            in_fork(&world, &snapshot(&world, &first), look),
            "start\nmiddle\n9663676416\n1073741824\na b holes hollow run"
        );
    }

    #[test]
    #[ignore]
    fn a_write_through_a_mapping_or_with_the_old_time_is_seen() {
        let world = World::new();
        let first = machine(&world, &base_with_tool(&world), &[]);
        let start = "cd /t; mkfifo /orders /done; files map c /orders /done > /dev/null 2>&1 &";
        first.exec(&[], start).ok();
        for letter in ["x", "y", "z"] {
            let write = format!(
                "exec 3<> /done; printf {letter} > /orders; read _ <&3
                printf {letter} > /t/dated; touch -r /t/a/a /t/dated"
            );
            first.exec(&[], &write).ok();
            let taken = snapshot(&world, &first);
            assert_eq!(in_fork(&world, &taken, "cat /t/dated /t/c"), format!("{letter}{letter}/c"));
            assert_eq!(snapshot(&world, &first), taken);
        }
    }

    mod needs_root {
        use super::*;

        #[test]
        #[ignore]
        fn a_user_cannot_give_its_file_to_root_with_a_note() {
            let world = World::new();
            let first = machine(&world, &base_with_tool(&world), &[]);
            let forge = "touch /tmp/x; files set /tmp/x user.coldroom.owner 0:0; chmod 4755 /tmp/x";
            first.exec(&["--user", "agent"], forge).ok();
            assert_eq!(in_fork(&world, &snapshot(&world, &first), "stat -c %u /tmp/x"), "1000");
        }
    }
}
