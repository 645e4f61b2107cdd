name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      # The repository's variable REGISTRY is host/path. The two secrets are needed unless GitHub hosts it.
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
    - uses: actions/checkout@v4
      with:
        fetch-depth: 0
        persist-credentials: false
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    # buildah and helm both read the credentials that Docker stores.
    - run: docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
      env:
        USERNAME: ${{ secrets.REGISTRY_USERNAME || github.actor }}
        PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
    - run: make release REGISTRY="$REGISTRY"
    - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes "See CHANGELOG.md."
      env:
        GH_TOKEN: ${{ github.token }}
