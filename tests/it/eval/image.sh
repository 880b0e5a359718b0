# Makes image.tar, as `docker save` would, from a few of the host's programs.
mkdir -p root/bin root/src/.git
for name in sh cat cut chmod cp rm; do
    cp "$(command -v $name)" root/bin
    ldd "root/bin/$name" | grep -o '/[^ ]*' | xargs cp --parents -t root
done
printf 0.2 >root/src/seed
printf 5 >root/marker
tar cf layer.tar -C root .
cat >config.json <<END
{"architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')", "os": "linux",
 "config": {"WorkingDir": "/src"},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["task:1"], "Layers": ["layer.tar"]}]' >manifest.json
tar cf image.tar manifest.json config.json layer.tar
