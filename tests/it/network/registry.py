"""Fills the current folder with one package, `answer`, as five registries would serve it at argv[1]."""

import hashlib
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path

URL = sys.argv[1]


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def tar(files):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return out.getvalue()


def zipped(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return out.getvalue()


crate = tar(
    {
        "answer-1.0.0/Cargo.toml": '[package]\nname = "answer"\nversion = "1.0.0"\n',
        "answer-1.0.0/src/lib.rs": "pub const ANSWER: u8 = 42;",
    }
)
digest = hashlib.sha256(crate).hexdigest()
entry = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest}
put("cargo/config.json", json.dumps({"dl": f"{URL}/cargo"}))
put("cargo/an/sw/answer", json.dumps(entry))
put("cargo/answer/1.0.0/download", crate)

about = {"name": "answer", "version": "1.0.0"}
package = tar({"package/package.json": json.dumps(about), "package/index.js": "module.exports = 42"})
dist = {"tarball": f"{URL}/npm/answer.tgz", "shasum": hashlib.sha1(package).hexdigest()}
versions = {"1.0.0": {**about, "dist": dist}}
put("npm/answer.tgz", package)
put("npm/answer", json.dumps({**about, "dist-tags": {"latest": "1.0.0"}, "versions": versions}))

wheel = {
    "answer.py": "ANSWER = 42",
    "answer-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n",
    "answer-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "answer-1.0.dist-info/RECORD": "",
}
put("pip/answer-1.0-py3-none-any.whl", zipped(wheel))

module = "module example.invalid/answer\n"
source = {"go.mod": module, "answer.go": "package answer\nconst Answer = 42\n"}
version = "go/example.invalid/answer/@v/v1.0.0"
put(f"{version}.info", json.dumps({"Version": "v1.0.0"}))
put(f"{version}.mod", module)
put(f"{version}.zip", zipped({f"example.invalid/answer@v1.0.0/{k}": v for k, v in source.items()}))

put(
    "maven/example/answer/1/answer-1.pom",
    "<project><modelVersion>4.0.0</modelVersion><groupId>example</groupId>"
    "<artifactId>answer</artifactId><version>1</version><packaging>pom</packaging></project>",
)
