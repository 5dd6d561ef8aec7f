# Files what mailnb stamped as spam. Save as /etc/dovecot/sieve/junk.sieve and compile with sievec.
require ["fileinto", "mailbox"];

if header :is "X-Spam" "Yes" {
    fileinto :create "Junk";
    stop;
}
