"""The job behind test_ray.py, on a Ray of its own. It leaves its results in the current folder."""

import os
import re
import runpy
import select
import signal
import socket
import sys
import time
from pathlib import Path

import ray

ROOT = Path(__file__).absolute().parents[2]
EXAMPLE = str(ROOT / "examples/ray_embeddings.py")
FOLDER = Path.cwd()
example = runpy.run_path(EXAMPLE)


class Mortal(example["Embedder"]):
    """Notes each load. The first worker to reach its second batch is killed."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.batches = 0
        with (FOLDER / "loads.txt").open("a") as loads:
            print(os.getpid(), self.session.get_session_options().intra_op_num_threads, file=loads)
        # Or the first worker might finish before the second has started.
        while len((FOLDER / "loads.txt").read_text().splitlines()) < 2:
            time.sleep(0.05)

    def __call__(self, batch):
        result = super().__call__(batch)
        self.batches += 1
        if self.batches == 2:
            try:
                (FOLDER / "killed.txt").open("x").close()
            except FileExistsError:
                pass
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return result | {"worker": [os.getpid()] * len(batch["sentence"])}


# Any request for the outside world would end here.
proxy = socket.create_server(("127.0.0.1", 0))
os.environ["http_proxy"] = os.environ["https_proxy"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
os.environ["no_proxy"] = "127.0.0.1,localhost"

# These CPUs are only numbers to Ray: two for each worker, and one to read and write with.
ray.init(
    address="local", num_cpus=5, num_gpus=0, include_dashboard=False, object_store_memory=400 << 20
)
assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]

model, tokenizer = example["download"]()
ray.data.read_parquet("sentences.parquet").repartition(target_num_rows_per_block=24).map_batches(
    Mortal,
    fn_constructor_args=(ray.put(model), tokenizer),
    batch_size=8,
    num_cpus=2,
    compute=ray.data.ActorPoolStrategy(size=2),
).write_parquet("survived")

sys.argv = [EXAMPLE, "sentences.parquet", "example"]
runpy.run_path(EXAMPLE, run_name="__main__")

(snippet,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/ray.md").read_text(), re.S | re.M)
os.chdir(ROOT)
exec(snippet)

assert not select.select([proxy], [], [], 0)[0], proxy.accept()[0].recv(200)
