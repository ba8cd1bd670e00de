# Installing and packaging. The Makefile includes this.

PREFIX ?= /usr/local
SHARE = $(DESTDIR)$(PREFIX)/share

.PHONY: install uninstall

$(BUILD)/latent.1: $(PROGRAMS)
	$(BUILD)/bin/latent --manual > $@

install: all $(BUILD)/latent.1 ## install under PREFIX (default /usr/local), inside DESTDIR if given
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(PROGRAMS)
	install -D -m 644 -t "$(SHARE)/latentd/starter" deploy/starter/model/*
	install -D -m 644 -t "$(SHARE)/man/man1" $(BUILD)/latent.1 docs/latentd.1
	install -D -m 644 deploy/completion/latent.bash "$(SHARE)/bash-completion/completions/latent"
	install -D -m 644 deploy/completion/latent.zsh "$(SHARE)/zsh/site-functions/_latent"
	install -D -m 644 deploy/completion/latent.fish "$(SHARE)/fish/vendor_completions.d/latent.fish"
	install -D -m 644 -t "$(SHARE)/doc/latentd" README.md LICENSE deploy/latentd.conf
	install -D -m 644 -t "$(SHARE)/doc/latentd/docs" docs/*.md

uninstall: ## remove what install put there
	rm -f $(foreach program,$(notdir $(PROGRAMS)),"$(DESTDIR)$(PREFIX)/bin/$(program)")
	rm -f "$(SHARE)/man/man1/latent.1" "$(SHARE)/man/man1/latentd.1" "$(SHARE)/bash-completion/completions/latent"
	rm -f "$(SHARE)/zsh/site-functions/_latent" "$(SHARE)/fish/vendor_completions.d/latent.fish"
	rm -rf "$(SHARE)/doc/latentd" "$(SHARE)/latentd/starter"
