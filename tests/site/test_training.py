from tests.support.federation import eventually


def test_sites_train_from_files_and_install_the_approved_model(federation):
    sites = [federation.start_site(name, seed) for seed, name in enumerate(("a", "b"))]
    run = federation.train(rounds=2, quorum=2)
    assert (run.state, run.committed_rounds) == ("finished", 2)
    assert [site.shelf.model for site in sites] == [None, None]
    federation.call("ApproveModel", version=run.model_version)
    assert eventually(lambda: all(site.shelf.model and site.shelf.model.version == 1 for site in sites))
