import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture(scope="module")
def browser():
    """A Chromium that can reach no address but 127.0.0.1. It calls its makers at every start."""
    from playwright.sync_api import sync_playwright  # A machine for the GPU's tests may lack it.

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("ABSA_FL_NEEDS_BROWSER"):
        pytest.skip("Chromium is not on the path")
    hosts = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        flags = [hosts, "--no-proxy-server", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="module")
def stop_later():
    """uvicorn needs 0.2 s to stop, for which the next test need not wait."""
    with ThreadPoolExecutor(4) as pool:
        stopping = []
        yield lambda stack: stopping.append(pool.submit(stack.close))
        for future in stopping:
            future.result()
