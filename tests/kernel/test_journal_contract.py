import subprocess
import sys

import pytest

from seamline.journal import MemoryJournal
from seamline.testing.journal import JournalContract


class TestMemoryJournal(JournalContract):
    @pytest.fixture
    def journal(self):
        return MemoryJournal()

    @pytest.fixture
    def peer(self, journal):
        return journal


async def test_the_contract_fails_a_store_that_mixes_tenants():
    class Leaky(MemoryJournal):
        async def read(self, tenant, session_id, start=0):
            return await super().read(tenant.lower(), session_id, start)

    store = Leaky()
    with pytest.raises(AssertionError):
        await JournalContract().test_nothing_crosses_tenants(store, store)


def test_the_contract_needs_no_pytest():
    code = "import sys, seamline.testing.journal; assert 'pytest' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
